"""The sum of each channel of an image of bytes."""

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, typical
from bevel.dims import ceil_div, product
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import I32, Vec, at_most


@emitter("bevel.ChannelSums")
def channel_sums(s: Schedule, x: Tensor, *, node: Node) -> Tensor:
    (batch, channels), pixels = x.shape[:2], product(x.shape[2:])
    out = s.allocate(I32, node.output.shape)
    width = min(typical(channels), s.target.lanes)
    x, items = laid_out(s, x, channels_last(x.rank)), batch * ceil_div(channels, width)
    s.launch(_channel_sums, x, out, pixels, channels, items=items, cost=pixels + 30, width=width)
    return out


def _channel_sums(
    k: Command, x: Pointer, out: Pointer, pixels: Vec, channels: Vec, *, width: int
) -> None:
    for item in k.items():
        image, strip = k.unravel(item, [0, (channels + width - 1) // width])
        first, total = (
            at_most(strip * width, channels - width),
            k.variable(k.constant(0, I32, width)),
        )
        for pixel in k.range(image * pixels, (image + 1) * pixels):
            total.value = total.value + (x + pixel * channels + first).load(width).to(I32)
        (out + image * channels + first).store(total.value)
