"""InferenceSession."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bevel import formats
from bevel.compat.onnxruntime.binding import IOBinding, OrtValue
from bevel.compat.onnxruntime.description import (
    ModelMetadata,
    NodeArg,
    describe_model,
    describe_port,
)
from bevel.compat.onnxruntime.options import (
    CPU_PROVIDER,
    RunOptions,
    SessionOptions,
    choose_providers,
    refuse,
)
from bevel.errors import BevelError, quoted
from bevel.lazy import lazy
from bevel.runtime.compiled_model import Header
from bevel.runtime.session import Session

_HARMLESS_KEYWORDS = {"disabled_optimizers", "enable_fallback"}


class InferenceSession:
    """A `bevel.Session`. Bevel's own backends stand for CPUExecutionProvider."""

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
        threads = max(self._options.intra_op_num_threads, 0) or None
        backends = _backends_for(self._providers)
        self._session = Session(path_or_bytes, threads=threads, backends=backends)
        self._header = self._session._model.header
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

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise BevelError("the run was ended by RunOptions.terminate")
        feeds = {k: v.numpy() if isinstance(v, OrtValue) else v for k, v in input_feed.items()}
        if self._options.enable_profiling:
            self._profiled_feeds = feeds
        names = list(output_names or self._output_names)
        is_whole = names == self._output_names
        results = self._session.run(feeds, outputs=None if is_whole else list(dict.fromkeys(names)))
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

    def get_inputs(self) -> list[NodeArg]:
        return [describe_port(port) for port in self._session.inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [describe_port(port) for port in self._session.inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [describe_port(port) for port in self._session.outputs]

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

    def end_profiling(self) -> str:
        """Times the kernels on the latest feeds, and gives the path of the trace."""
        feeds, self._profiled_feeds = self._profiled_feeds, None
        if feeds is None:
            return ""
        path = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._session.profile(feeds).write_trace(path)
        return path

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The first release kept the model's path or bytes in place of its header.
        if (source := vars(self).pop("_source", None)) is not None:
            has_file = self._session._model.contents is not None
            self._header = (
                self._session._model.header if has_file else Header.of(formats.load(source))
            )

    @lazy
    def _metadata(self) -> ModelMetadata:
        return describe_model(self._header)


def _backends_for(providers: list[str]) -> list[str]:
    others = [f"onnxruntime:{name}" for name in providers[: providers.index(CPU_PROVIDER)]]
    return [*others, "cpu", "reference"]
