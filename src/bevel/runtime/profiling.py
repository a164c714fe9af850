"""Timing each kernel and copy of a run."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from statistics import median
from time import perf_counter
from typing import Any

from bevel.backends import Launch
from bevel.dims import Sizes
from bevel.errors import BevelError, quoted
from bevel.graph import Origin
from bevel.program.entry import Entry
from bevel.program.forecast import Stage
from bevel.program.signature import Sizer, spec_of
from bevel.program.variants import Copy, HostLoop, HostStep, Partition
from bevel.report.plan import Profile, Timing
from bevel.report.planning import plan_of
from bevel.runtime.binding import Binding
from bevel.runtime.executor import Executor


def make_profile(entry: Entry, arguments: Sequence[Any], runs: int) -> Profile:
    if not isinstance(runs, int) or runs < 1:
        raise BevelError(f"runs must be at least 1, not {quoted(runs)}")
    executor = _TimingExecutor()
    rounds = []
    for _ in range(1 + runs):
        executor.timings, executor.stages = {}, []
        results = executor.run_program(entry.program, arguments, {})
        rounds.append(executor.timings)
    timings, start = [], 0.0
    for key, timing in executor.timings.items():
        seconds = median(each[key].seconds for each in rounds[1:] if key in each)
        timings.append(replace(timing, start=start, seconds=seconds))
        start += seconds
    inputs, outputs = list(map(spec_of, arguments)), list(map(spec_of, results))
    return Profile(plan_of(entry, inputs, executor.stages, outputs), tuple(timings))


class _TimingExecutor(Executor):
    def __init__(self) -> None:
        super().__init__()
        self.timings: dict[Hashable, Timing] = {}
        self.stages: list[Stage] = []
        self._loop_depth = 0
        self._flops: dict[int, Sizer] = {}

    def launch(self, binding: Binding, slots: list[Any]) -> None:
        if not self._loop_depth:
            self.stages.append(Stage(binding.variant, dict(binding.sizes), (), len(self.stages)))
        for step, (launch, pick) in zip(binding.variant.steps, binding.steps, strict=True):
            if isinstance(step, Copy):
                name = f"copy {step.value} {'to' if step.inward else 'from'} {step.device.name}"
                self._add(id(step), name, "copy", (), 0, _timed(launch, pick(slots)))
            else:
                self._time_partition(step, launch, pick(slots), binding.sizes)

    def run_segment(self, binding: Binding, arrays: Sequence[Any]) -> Sequence[Any]:
        results = super().run_segment(binding, arrays)
        binding.segment = None
        return results

    def run_host_step(self, step: HostStep, slots: list[Any], sizes: Sizes) -> None:
        is_loop = isinstance(step.function, HostLoop)
        self._loop_depth += is_loop
        start = perf_counter()
        super().run_host_step(step, slots, sizes)
        self._loop_depth -= is_loop
        if not is_loop:
            self._add(id(step), step.op, step.backend, step.origins, 0, perf_counter() - start)

    def _time_partition(
        self, step: Partition, launch: Launch, tensors: tuple[Any, ...], sizes: Sizes
    ) -> None:
        kernels = step.compiled.kernels
        if id(step) not in self._flops:
            self._flops[id(step)] = Sizer(kernel.flops for kernel in kernels)
        flops = self._flops[id(step)](sizes)
        each = step.compiled.profile(launch, tensors)
        if each is None:
            name = kernels[0].name if len(kernels) == 1 else "partition"
            self._add(
                id(step), name, step.backend, step.origins, sum(flops), _timed(launch, tensors)
            )
            return
        for index, (kernel, count, seconds) in enumerate(zip(kernels, flops, each, strict=True)):
            # A kernel of a branch that was not taken has no time.
            if seconds and not kernel.once_per_shape:
                self._add(
                    (id(step), index), kernel.name, step.backend, kernel.origins, count, seconds
                )

    def _add(
        self,
        key: Hashable,
        name: str,
        backend: str,
        origins: tuple[Origin, ...],
        flops: int,
        seconds: float,
    ) -> None:
        old = self.timings.get(key) or Timing(name, backend, origins, 0, 0, 0, 0)
        self.timings[key] = replace(
            old, flops=old.flops + flops, seconds=old.seconds + seconds, calls=old.calls + 1
        )


def _timed(launch: Launch, tensors: tuple[Any, ...]) -> float:
    start = perf_counter()
    launch(tensors)
    return perf_counter() - start
