"""Choosing an OpenCL device, and all that talks to its driver."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from bevel.backends.opencl.source import GROUP, Source
from bevel.errors import BevelError, printable, quoted
from bevel.graph import Array

_KINDS = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}
_NO_DEVICE = (
    "the backend 'opencl' finds no device; install the OpenCL driver of your GPU, or the package "
    "pocl-opencl-icd to run it on the processor"
)


@dataclass(frozen=True)
class View:
    """Where a tensor starts: `offset` bytes into a buffer."""

    block: cl.Buffer
    offset: int


def open_device(wanted: str) -> Device:
    """`wanted` is a number, "gpu", "cpu" or part of a name. A GPU is preferred."""
    found = _installed()
    if not found:
        raise BevelError(_NO_DEVICE)
    if wanted.isdecimal():
        fitting = found[int(wanted) :]
    elif wanted.lower() in _KINDS:
        fitting = [device for device in found if device.type & _KINDS[wanted.lower()]]
    else:
        fitting = [device for device in found if wanted.lower() in _title(device).lower()]
        fitting.sort(key=lambda device: not device.type & cl.device_type.GPU)
    if not fitting:
        listed = "; ".join(f"opencl:{i} is {_title(device)}" for i, device in enumerate(found))
        raise BevelError(f"there is no OpenCL device {quoted(wanted)}; {printable(listed)}")
    return _opened(fitting[0], found.index(fitting[0]))


def _installed() -> list[cl.Device]:
    """OpenCL reports that it has no platform, or that one has no device, as an error."""
    found: list[cl.Device] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    return found


def _title(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


@cache
def _opened(device: cl.Device, number: int) -> Device:
    return Device(device, f"opencl:{number}")


class Device:
    """A device's memory, with its one queue, which runs commands in order, and its programs."""

    alignment = 64

    def __init__(self, device: cl.Device, name: str) -> None:
        self.name = name
        self._device = device
        self._process = os.getpid()
        self._kernels: dict[str, cl.Kernel] = {}
        self._constants: WeakValueDictionary[bytes, View] = WeakValueDictionary()
        # A kernel object holds its arguments until it is enqueued, and all threads share it.
        self._lock = threading.Lock()
        with self._driver():
            self._context = cl.Context([device])
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(self._context, device, profiling)

    def allocate(self, size: int) -> cl.Buffer:
        with self._driver():
            if size > (most := self._device.max_mem_alloc_size):
                raise BevelError(f"{self.name} gives {most:,} bytes at a time, and not {size:,}")
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(size, self.alignment))

    def view(self, block: cl.Buffer, offset: int, dtype: Any, shape: tuple[int, ...]) -> View:
        return View(block, offset)

    def copy_in(self, source: Array, target: View) -> None:
        if source.size:
            with self._driver():
                cl.enqueue_copy(self._queue, target.block, _raw(source), dst_offset=target.offset)

    def copy_out(self, source: View, target: Array) -> None:
        if target.size:
            with self._driver():
                cl.enqueue_copy(self._queue, _raw(target), source.block, src_offset=source.offset)

    def upload(self, array: Array) -> View:
        view = View(self.allocate(array.nbytes), 0)
        self.copy_in(np.ascontiguousarray(array), view)
        return view

    def constant(self, array: Array) -> View:
        """Equal constants are uploaded once, for as long as any partition holds the view."""
        array = np.ascontiguousarray(array)
        digest = sha256(_raw(array).data).digest()
        if (view := self._constants.get(digest)) is None:
            view = self._constants[digest] = self.upload(array)
        return view

    def kernel(self, source: Source) -> cl.Kernel:
        """Built once in a process. Between processes, the driver or else PyOpenCL caches it."""
        with self._driver(), self._lock:
            if source.text not in self._kernels:
                self._kernels[source.text] = self._build(source)
            return self._kernels[source.text]

    def enqueue(self, calls: Sequence[tuple[cl.Kernel, int, Sequence[Any]]]) -> list[cl.Event]:
        """Starts each kernel on a number of work-groups and some arguments, and waits for none."""
        with self._driver(), self._lock:
            events = [
                kernel(self._queue, (groups * GROUP,), (GROUP,), *arguments)
                for kernel, groups, arguments in calls
            ]
            self._queue.flush()
        return events

    def durations(self, events: Sequence[cl.Event]) -> list[float]:
        """In seconds, by the device's own clock."""
        with self._driver():
            self._queue.finish()
            return [(event.profile.end - event.profile.start) / 1e9 for event in events]

    def _build(self, source: Source) -> cl.Kernel:
        exact = self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else [])]
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(self._context, source.text).build(options)
        kernel = cl.Kernel(program, source.name)
        kernel.set_scalar_arg_dtypes(source.parameters)
        return kernel

    @contextmanager
    def _driver(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise BevelError(
                "OpenCL does not survive a fork; start this process with the method 'spawn'"
            )
        try:
            yield
        except cl.Error as error:
            complaint = printable(" ".join(str(error).split())[:2000])
            raise BevelError(f"{self.name} failed: {complaint}") from None


def _raw(array: Array) -> Array:
    """Not every element type can be handed over as a buffer."""
    return array.reshape(-1).view(np.uint8)
