"""Covering any number of channels with whole vectors, by letting the last ones overlap."""

from typing import NamedTuple

from bevel.dims import Dim, Expr
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk
from bevel.jit.target import Target
from bevel.jit.values import Vec, at_most


class ChannelTile(NamedTuple):
    """It is never wider than the channels. A few of them are taken as scalars."""

    lanes: int
    vectors: int

    @staticmethod
    def of(target: Target, channels: Dim, most_vectors: int) -> "ChannelTile":
        if isinstance(channels, Expr) or channels == 0:
            return ChannelTile(1, 1)
        if channels < 4:
            return ChannelTile(1, channels)
        lanes = min(1 << channels.bit_length() - 1, target.lanes)
        tiles = -(-channels // (lanes * most_vectors))
        return ChannelTile(lanes, min(-(-channels // (lanes * tiles)), channels // lanes))

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def start(self, index: Vec, channels: Vec) -> Vec:
        return at_most(index * self.width, channels - self.width)

    def chunks(self, k: Kernel) -> list[Chunk]:
        return [Chunk(k.constant(start), self.lanes) for start in range(0, self.width, self.lanes)]
