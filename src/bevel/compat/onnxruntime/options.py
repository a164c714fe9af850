"""Options and providers. What cannot change a result is accepted; the rest works or is refused."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain, repeat
from typing import Any, NoReturn

from bevel.backends.onnxruntime.library import real_library
from bevel.compat.onnxruntime.errors import MissingEntry, refuse, refused
from bevel.errors import quoted

CPU_PROVIDER = "CPUExecutionProvider"

# Entries that change what is read or written, each with the values at which it changes nothing.
_REFUSED_ENTRIES = {
    "ep.context_enable": ("0",),
    "session.load_model_format": ("", "ONNX"),
    "session.model_external_initializers_file_folder_path": ("",),
    "session.save_model_format": ("", "ONNX"),
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class ProcessSettings:
    seed: int | None = None
    threads: int = 0


process_settings = ProcessSettings()


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    # Bevel decides these matters itself.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value not in _REFUSED_ENTRIES.get(key, (value,)):
            refuse(f"the session config entry {quoted(key)}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise MissingEntry(f"there is no session config entry {quoted(key)}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """A hint that Bevel does not need: a new size compiles nothing."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """A hint that Bevel does not need: a new size compiles nothing."""

    def add_initializer(self, name: str, value: object) -> NoReturn:
        refuse("add_initializer", "edit the model that bevel.load gives")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        refuse("add_external_initializers", "keep the weights in files beside the model")

    def add_external_initializers_from_files_in_memory(self, *files: object) -> NoReturn:
        refuse("add_external_initializers_from_files_in_memory", "keep the files beside the model")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        refuse(f"register_custom_ops_library({quoted(path)})")

    def has_providers(self) -> bool:
        return False

    def set_provider_selection_policy(self, policy: int) -> None:
        """A preference, which falls to the CPU as the only device."""

    def clear_ep_context_data_read_func(self) -> None:
        """None can have been set."""

    add_provider = add_provider_for_devices = set_provider_selection_policy_delegate = refused(
        "providers in SessionOptions", "give InferenceSession its `providers`"
    )
    set_ep_context_data_read_func = refused("set_ep_context_data_read_func")
    set_load_cancellation_flag = refused("set_load_cancellation_flag")


@dataclass(slots=True)
class RunOptions:
    """`terminate` is read when a run starts."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise MissingEntry(f"there is no run config entry {quoted(key)}")
        return self._entries[key]

    def add_active_adapter(self, adapter: object) -> NoReturn:
        refuse("add_active_adapter")


def choose_providers(
    providers: Sequence[Any] | None, provider_options: Sequence[dict[str, Any]] | None
) -> list[str]:
    """Those asked for that are here. The CPU's ends the list, as it does in ONNX Runtime."""
    entries = [providers] if isinstance(providers, str) else list(providers or [CPU_PROVIDER])
    separate = chain(provider_options or (), repeat({}))
    pairs = [(e, o) if isinstance(e, str) else e for e, o in zip(entries, separate, strict=False)]
    present = [(name, options) for name, options in pairs if _is_present(name)]
    absent = ", ".join(quoted(name) for name, _ in pairs if not _is_present(name))
    advice = "it needs a build of the onnxruntime package that has it"
    if not present:
        refuse(f"the provider {absent}", f"{advice}; or add {CPU_PROVIDER} to the list")
    if absent:
        warnings.warn(f"Bevel leaves out the provider {absent}: {advice}", stacklevel=3)
    for name, options in present:
        if options and name != CPU_PROVIDER:
            refuse(f"the options {', '.join(map(quoted, options))} of {quoted(name)}")
    return list(dict.fromkeys([*(name for name, _ in present), CPU_PROVIDER]))


def _is_present(provider: str) -> bool:
    if provider == CPU_PROVIDER:
        return True
    try:
        return provider in real_library().get_available_providers()
    except ImportError:
        return False
