"""Attention to a cache. Each run takes the kernel that suits its count of queries."""

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.products.attention.lanes import block_rows
from bevel.backends.cpu.products.causal import prompt, token
from bevel.backends.cpu.products.causal.problem import Heads, Problem, Strided
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import less_equal, minimum
from bevel.graph import Node, present
from bevel.jit.values import F32

_MOST_WIDTH = 2048


def _has_fixed_heads(node: Node) -> str | None:
    sizes = [x.shape[axis] for x in present(node.inputs[:3]) for axis in (1, 3)]
    if all(isinstance(n, int) and 0 < n <= _MOST_WIDTH for n in sizes):
        return None
    return f"its kernel takes a fixed count of heads, at most {_MOST_WIDTH} wide"


@emitter("bevel.CausalAttention", dtypes=(F32,), check=_has_fixed_heads)
def causal_attention(
    s: Schedule,
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    starts: Tensor,
    ends: Tensor,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    scale: float,
    window: int = 0,
    softcap: float = 0.0,
) -> Tensor:
    (batch, count, length, width), (_, shared, room, value_width) = q.shape, values.shape
    heads = Heads(*map(typical, (shared, count // shared, width, value_width)))
    # Heads go side by side, as the projection that follows reads them.
    out = s.allocate(F32, (batch, count, length, value_width), (0, 2, 1, 3))
    if bias is not None:
        bias = with_unit_axis(s, bias, 3).broadcast_to((batch, count, length, bias.shape[3]))
        room = minimum(room, bias.shape[3])
    rows = (with_unit_axis(s, x, 3) for x in (q, keys, values))
    tensors = map(Strided.of, (out, *rows, starts, ends, bias, sinks))
    problem = Problem._make([*tensors, length, room, window or room, float(scale), softcap or None])
    # With half of its lanes idle, the prompt's kernel is no faster than the token's.
    few = less_equal(length, max(block_rows(s.target) // (2 * heads.group), 1))
    token.launch(s, problem, heads, batch * length * few)
    prompt.launch(s, problem, heads, batch * (1 - few))
    return out
