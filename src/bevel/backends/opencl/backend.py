"""Which nodes the opencl backend takes, and turning a partition of them into kernel calls."""

from bevel.backends.opencl import kernels  # noqa: F401  (registers its operators)
from bevel.backends.opencl.compiled import KernelCalls
from bevel.backends.opencl.device import open_device
from bevel.backends.opencl.kernels.elementwise import deliver
from bevel.backends.opencl.registry import declines
from bevel.backends.opencl.schedule import Schedule
from bevel.backends.protocol import Compiled, Memory, Options
from bevel.graph import Graph, Node
from bevel.passes.fuse import fuse


class OpenClBackend:
    lowered = True

    def __init__(self, options: Options) -> None:
        self.name = f"opencl:{options.argument}" if options.argument else "opencl"
        self._device = open_device(options.argument)
        self.memory: Memory | None = self._device

    def declines(self, node: Node) -> str | None:
        return declines(node)

    def compile(self, partition: Graph) -> Compiled:
        fuse(partition, without=["attention weights", "blocks", "rows"])
        schedule = Schedule()
        for value, tensor in zip(partition.outputs, schedule.add_graph(partition), strict=True):
            schedule.nodes = [value.producer] if value.producer else []
            deliver(schedule, tensor, schedule.port(value))
        return KernelCalls(self._device, schedule.calls)
