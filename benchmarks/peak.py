"""One core's float32 peak: independent multiply-adds on registers, and nothing else."""

import ctypes
import time

import numpy as np

from bevel.jit.kernel import Kernel, PointerTo, compile_routine
from bevel.jit.linking import lasting_address
from bevel.jit.memory import Pointer
from bevel.jit.target import host_target
from bevel.jit.values import F32, fma

CHAINS, STEPS = 12, 1_000_000


def multiply_adds(k: Kernel, numbers: Pointer) -> None:
    factor = numbers.load(k.lanes)
    places = [numbers + chain * k.lanes for chain in range(CHAINS)]
    sums = [k.variable(place.load(k.lanes)) for place in places]
    for _ in k.range(STEPS):
        for total in sums:
            total.value = fma(total.value, factor, factor)
    for place, total in zip(places, sums, strict=True):
        place.store(total.value)


_measured: list[float] = []


def peak_gflops() -> float:
    """Measures again, and gives the best so far: a shared core is often slow for a minute."""
    target = host_target()
    code = compile_routine(multiply_adds, (PointerTo(F32),), (), target)
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lasting_address(code))
    numbers = np.zeros(CHAINS * target.lanes, np.float32)
    for _ in range(50):
        started = time.perf_counter()
        call(numbers.ctypes.data)
        _measured.append(2 * numbers.size * STEPS / (time.perf_counter() - started) / 1e9)
    return max(_measured)
