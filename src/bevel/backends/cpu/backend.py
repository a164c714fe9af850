"""Which nodes the cpu backend takes, and turning a partition of them into commands."""

import importlib
import logging
import pkgutil

from bevel.backends.cpu import int4, int8, kernels, products
from bevel.backends.cpu.assemble import assemble
from bevel.backends.cpu.kernels.copying import deliver
from bevel.backends.cpu.registry import declines
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.protocol import Compiled, Memory, Options
from bevel.graph import Graph, Node
from bevel.jit.cpython import compile_runner
from bevel.jit.halves import multiplies_pairs
from bevel.jit.target import Target, host_target
from bevel.passes.fuse import fuse
from bevel.system.memory import release_file_pages

# Importing a module of kernels registers its operators.
for _package in (kernels, products, int8, int4):
    for _module in pkgutil.iter_modules(_package.__path__):
        importlib.import_module(f"{_package.__name__}.{_module.name}")


class CpuBackend:
    name = "cpu"
    memory: Memory | None = None
    lowered = True

    def __init__(self, options: Options, target: Target | None = None) -> None:
        self.options = options
        self.target = target or host_target()
        if options.precision == "bfloat16" and not multiplies_pairs(self.target):
            logging.getLogger("bevel").warning(
                "this processor has no bfloat16 instructions, so Bevel computes in float32"
            )

    def declines(self, node: Node) -> str | None:
        return declines(node)

    def compile(self, partition: Graph) -> Compiled:
        originals = [value.contents for value in partition.constants]
        # Every table needs it, and a spare core can compile it while this one fuses.
        compile_runner(self.target)
        fuse(partition)
        for array in originals:
            release_file_pages(array)
        schedule = Schedule(self.target, self.options)
        results = schedule.add_graph(partition, [schedule.port(v) for v in partition.inputs])
        for value, tensor in zip(partition.outputs, results, strict=True):
            with schedule.writing([value.producer] if value.producer else []):
                deliver(schedule, tensor, schedule.port(value))
        return assemble(schedule)
