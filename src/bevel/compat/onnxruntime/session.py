"""InferenceSession."""

import copy
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bevel import formats
from bevel.compat.onnxruntime import errors
from bevel.compat.onnxruntime.binding import IOBinding
from bevel.compat.onnxruntime.description import (
    ModelMetadata,
    NodeArg,
    completed_outputs,
    describe_model,
    describe_port,
)
from bevel.compat.onnxruntime.devices import OrtMemoryInfo
from bevel.compat.onnxruntime.errors import refuse, refused
from bevel.compat.onnxruntime.options import (
    CPU_PROVIDER,
    RunOptions,
    SessionOptions,
    choose_providers,
    process_settings,
)
from bevel.compat.onnxruntime.values import OrtValue
from bevel.errors import BevelError, Unsupported, quoted
from bevel.lazy import lazy
from bevel.program.feeds import Port, require_names
from bevel.runtime.compiled_model import Header
from bevel.runtime.session import Session

_HARMLESS_KEYWORDS = {"disabled_optimizers", "enable_fallback"}


class InferenceSession:
    """A `bevel.Session`. Bevel's own backends stand for CPUExecutionProvider."""

    # Optimum reads this, though ONNX Runtime does not document it.
    _model_path: str | None = None
    _started_ns = 0

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        for name, value in keywords.items():
            if value and name not in _HARMLESS_KEYWORDS:
                refuse(f"the argument {quoted(name)}")
        self._options = sess_options or SessionOptions()
        self._profiled_feeds: Mapping[str, Any] | None = None
        self._providers = choose_providers(providers, provider_options)
        self._started_ns = time.time_ns() if self._options.enable_profiling else 0
        self._session = _open(path_or_bytes, self._options, _backends_for(self._providers))
        self._header = self._session._model.header
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        if process_settings.seed is not None:
            from bevel.compat.onnxruntime.editing import with_seeds

            seeded = with_seeds(self._session._model.frozen.graph, process_settings.seed)
            if seeded is not None:
                self._session = self._session._with_graph(seeded)
        self._output_names = [port.name for port in self._session.outputs]
        if self._options.optimized_model_filepath:
            from bevel.passes.optimize import optimize

            optimize(formats.load(path_or_bytes)).save(self._options.optimized_model_filepath)

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
    ) -> None:
        chosen = choose_providers(providers, provider_options)
        self._session = self._session._with_backends(_backends_for(chosen))
        self._providers = chosen
        vars(self).pop("_open_session", None)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the run was ended by RunOptions.terminate")
        feeds = {k: v.numpy() if isinstance(v, OrtValue) else v for k, v in input_feed.items()}
        if self._options.enable_profiling:
            # The caller may reuse or free its arrays before the profile is taken.
            self._profiled_feeds = copy.deepcopy(feeds)
        names = list(output_names or self._output_names)
        wanted = None if names == self._output_names else list(dict.fromkeys(names))
        session = self._session_for(feeds)
        try:
            results = session.run(feeds, outputs=wanted)
        except BevelError as error:
            raise _kind_of_failure(session, feeds, wanted)(str(error)) from None
        return [results[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error_text)` from another thread."""

        def work() -> None:
            try:
                results, complaint = self.run(output_names, input_feed, run_options), ""
            except BevelError as error:
                results, complaint = [], str(error)
            callback(results, user_data, complaint)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding._outputs:
            raise BevelError("no output is bound")
        iobinding._receive(self.run(list(iobinding._outputs), iobinding._inputs, run_options))

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_inputs(self) -> list[NodeArg]:
        ports = (port for port in self._session.inputs if not port.has_default)
        return [describe_port(self._session._model, port) for port in ports]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(port) for port in self._session.inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        model = self._session._model
        return [describe_port(model, p, lambda name: self._outputs[name]) for p in model.outputs]

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self.get_inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._output_names]

    def get_input_epdevices(self) -> list[None]:
        return [None for _ in self.get_inputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self._providers}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """Bevel never retries a failed run on another provider."""

    def enable_fallback(self) -> None:
        """Bevel never retries a failed run on another provider."""

    def get_tuning_results(self) -> list[Any]:
        """As for ONNX Runtime's own CPU provider, there are none."""
        return []

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Only a GPU's provider captures graphs."""

    get_provider_graph_assignment_info = refused("the graph's assignment", "use bevel plan")
    run_with_ortvaluevector = refused("run_with_ortvaluevector", "use run_with_ort_values")
    set_ep_dynamic_options = refused("set_ep_dynamic_options")
    set_tuning_results = refused("set_tuning_results")

    def get_profiling_start_time_ns(self) -> int:
        return self._started_ns

    def end_profiling(self) -> str:
        """Times the kernels on the latest feeds, and gives the path of the trace."""
        from bevel.compat.onnxruntime.profiling import write_profile

        feeds, self._profiled_feeds = self._profiled_feeds, None
        if feeds is None and not self._options.enable_profiling:
            return ""
        path = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        write_profile(
            path, () if feeds is None else self._session_for(feeds).profile(feeds).timings
        )
        return path

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_open_session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The first release kept the model's path or bytes in place of its header.
        if (source := vars(self).pop("_source", None)) is not None:
            has_file = self._session._model.contents is not None
            self._model_path = os.fspath(source) if has_file else None
            self._header = (
                self._session._model.header if has_file else Header.of(formats.load(source))
            )

    def _session_for(self, feeds: Mapping[str, Any]) -> Session:
        """ONNX Runtime does not check the rank of an input that is declared as a scalar."""
        for name in self._scalars:
            if name in feeds and np.ndim(feeds[name]):
                return self._open_session
        return self._session

    @lazy
    def _scalars(self) -> list[str]:
        return [p.name for p in self._session.inputs if p.shape == () and not p.container]

    @lazy
    def _open_session(self) -> Session:
        from bevel.compat.onnxruntime.editing import with_open_ranks

        graph = with_open_ranks(self._session._model.frozen.graph, self._scalars)
        return self._session._with_graph(graph)

    @lazy
    def _outputs(self) -> dict[str, Port]:
        return completed_outputs(self._session._model)

    @lazy
    def _metadata(self) -> ModelMetadata:
        return describe_model(self._header)


def _backends_for(providers: list[str]) -> list[str]:
    others = [f"onnxruntime:{name}" for name in providers[: providers.index(CPU_PROVIDER)]]
    return [*others, "cpu", "reference"]


def _open(source: Any, options: SessionOptions, backends: list[str]) -> Session:
    own = options.use_per_session_threads
    threads = options.intra_op_num_threads if own else process_settings.threads
    try:
        return Session(source, threads=max(threads, 0) or None, backends=backends)
    except BevelError as error:
        raise _kind_of_refusal(source, error)(str(error)) from error.__cause__


def _kind_of_refusal(source: Any, error: BevelError) -> type[BevelError]:
    if isinstance(error, Unsupported):
        return errors.CannotRun
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        return errors.NotAModel
    if isinstance(source, str | os.PathLike) and not os.path.exists(os.path.expanduser(source)):
        return errors.NoSuchFile
    return errors.UnreadableModel if str(error).startswith("cannot load") else errors.BadModel


def _kind_of_failure(
    session: Session, feeds: Mapping[str, Any], outputs: Sequence[str] | None
) -> type[BevelError]:
    """Takes the steps that come before a run again, to see which of them failed."""
    kind: type[BevelError] = errors.InvalidArgument
    try:
        known = {port.name for port in session.inputs}
        entry = session._model.entry({k: v for k, v in feeds.items() if k in known}, outputs)
        kind = errors.MissingInput
        require_names(feeds, entry.required)
        kind = errors.InvalidArgument
        session._model.entry(feeds, outputs).arguments(feeds)
    except BevelError:
        return kind
    return errors.FailedRun
