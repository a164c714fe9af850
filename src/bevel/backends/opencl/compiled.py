"""A compiled partition, and running it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel.backends.known import KnownValues
from bevel.backends.opencl.device import Device, View
from bevel.backends.opencl.schedule import Call
from bevel.backends.opencl.source import GROUP
from bevel.backends.protocol import Buffer, Compiled, Launch
from bevel.backends.tensor import Storage, Tensor
from bevel.dims import Evaluator, Sizes
from bevel.errors import BevelError

# Kernels count in 32 bits, which GPUs do several times as fast as 64, and round up to whole tiles.
_LARGEST = (1 << 31) - (1 << 10)
_ARENA = -1


class KernelCalls(Compiled):
    """Kernels are built and weights uploaded for the first run, so that a plan needs neither."""

    def __init__(self, device: Device, calls: Sequence[Call]) -> None:
        self.device = device
        self.calls = calls
        self.kernels = [call.info for call in calls]
        lives = _lifetimes(calls)
        self._working = [s for s in lives if s.slot is None and not s.steady]
        self.buffers = [Buffer(s.name, s.size, *lives[s]) for s in self._working]
        self._waiting = {s: s.array for s in lives if s.array is not None}
        self.weight_bytes = sum(array.nbytes for array in self._waiting.values())
        self._weights: dict[Storage, View] = {}
        self._lock = threading.Lock()
        self._known = {s: s.known for s in lives if s.known is not None}
        self._known_arrays = KnownValues(self._known.values())
        passed = [x for call in calls for x in (call.groups, *call.arguments)]
        self._numbers = Evaluator(
            x.offset if isinstance(x, Tensor) else x
            for x in passed
            if not isinstance(x, np.generic)
        )
        self._extents = Evaluator(
            [x.storage.size // x.dtype.itemsize for x in passed if isinstance(x, Tensor)]
            + [call.groups * GROUP for call in calls]
        )

    def reshape(self, sizes: Sizes, offsets: Sequence[int]) -> Launch:
        numbers = self._numbers(sizes)
        if (most := max(map(abs, (*numbers, *self._extents(sizes))), default=0)) > _LARGEST:
            raise BevelError(f"the opencl backend counts to {_LARGEST:,}, and not to {most:,}")
        known = map(self.device.upload, self._known_arrays(sizes))
        uploaded = self._uploaded_weights() | dict(zip(self._known, known, strict=True))
        return _Launch(self, numbers, dict(zip(self._working, offsets, strict=True)), uploaded)

    def held_bytes(self, launch: Launch) -> int:
        return sum(value.contents.size * value.dtype.itemsize for value in self._known.values())

    def profile(self, launch: Launch, tensors: tuple[Any, ...]) -> Sequence[float]:
        assert isinstance(launch, _Launch)
        return launch.timed(tensors)

    def _uploaded_weights(self) -> dict[Storage, View]:
        with self._lock:
            for storage in list(self._waiting):
                self._weights[storage] = self.device.constant(self._waiting[storage])
                del self._waiting[storage]
                storage.array = None
        return self._weights


def _lifetimes(calls: Sequence[Call]) -> dict[Storage, tuple[int, int]]:
    lives: dict[Storage, tuple[int, int]] = {}
    for index, call in enumerate(calls):
        for x in call.arguments:
            if isinstance(x, Tensor):
                lives[x.storage] = (lives.get(x.storage, (index,))[0], index)
    return lives


class _Launch:
    """The calls at one set of sizes. Only the buffers that the runtime passes are left to fill."""

    def __init__(
        self,
        compiled: KernelCalls,
        numbers: Sequence[int],
        offsets: dict[Storage, int],
        uploaded: dict[Storage, View],
    ) -> None:
        self._compiled, self._device = compiled, compiled.device
        self._checked = [call for call in compiled.calls if call.status]
        self._statuses = np.zeros((len(self._checked), 2), np.int64)
        self._status = self._device.upload(self._statuses)
        for row, call in enumerate(self._checked):
            assert call.status is not None
            uploaded[call.status] = View(self._status.block, row * self._statuses.strides[0])
        self._calls: dict[int, tuple[Any, int, list[Any]]] = {}
        self._gaps: list[tuple[list[Any], int, int, int]] = []
        remaining = iter(numbers)
        for index, call in enumerate(compiled.calls):
            groups = next(remaining)
            arguments: list[Any] = []
            for x in call.arguments:
                if isinstance(x, Tensor):
                    start = next(remaining) * x.dtype.itemsize
                    self._add_tensor(arguments, x.storage, start, offsets, uploaded)
                else:
                    arguments.append(x if isinstance(x, np.generic) else next(remaining))
            if groups:
                self._calls[index] = (self._device.kernel(call.source), groups, arguments)

    def __call__(self, tensors: tuple[Any, ...]) -> None:
        self._enqueue(tensors)

    def timed(self, tensors: tuple[Any, ...]) -> list[float]:
        seconds = dict(
            zip(self._calls, self._device.durations(self._enqueue(tensors)), strict=True)
        )
        return [seconds.get(index, 0.0) for index in range(len(self._compiled.calls))]

    def _add_tensor(
        self,
        arguments: list[Any],
        storage: Storage,
        start: int,
        offsets: dict[Storage, int],
        uploaded: dict[Storage, View],
    ) -> None:
        if storage in uploaded:
            arguments += [uploaded[storage].block, uploaded[storage].offset + start]
            return
        slot = _ARENA if storage.slot is None else storage.slot
        self._gaps.append((arguments, len(arguments), slot, offsets.get(storage, 0) + start))
        arguments += [None, None]

    def _enqueue(self, tensors: tuple[Any, ...]) -> list[Any]:
        views = (*tensors[:-1], View(tensors[-1], 0))
        for arguments, position, slot, start in self._gaps:
            view = views[slot]
            arguments[position : position + 2] = view.block, view.offset + start
        events = self._device.enqueue(list(self._calls.values()))
        if self._checked:
            self._check()
        return events

    def _check(self) -> None:
        """The only wait: once, after the last kernel, and only if some kernel can fail."""
        self._device.copy_out(self._status, self._statuses)
        for call, (failed, detail) in zip(self._checked, self._statuses.tolist(), strict=True):
            if failed:
                self._device.copy_in(np.zeros_like(self._statuses), self._status)
                place, complaint = call.complaint
                raise BevelError(f"{place}: {complaint.replace('{}', str(detail))}")
