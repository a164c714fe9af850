"""Making quantized graphs integer.

A convolution or matrix product between DequantizeLinears becomes ConvInteger or MatMulInteger.
All scaling is then spelled as element-wise arithmetic, which joins the chains around it. So a
product requantizes in its epilogue, and a quantized Add is one pass over bytes. Pools work on
the integers, and activations are tables.
"""

from bevel.graph import Graph
from bevel.passes.quantized.movement import PAST_MOVEMENT
from bevel.passes.quantized.pools import INTEGER_POOLS
from bevel.passes.quantized.products import INTEGER_PRODUCTS, integer_bias
from bevel.passes.quantized.scaling import spell_dequantize, spell_quantize
from bevel.passes.quantized.tables import tabulate
from bevel.passes.rewrite import apply


def fuse_quantized(graph: Graph) -> None:
    """Afterwards the graph has no QuantizeLinear or DequantizeLinear."""
    if any(node.op in ("QuantizeLinear", "DequantizeLinear") for node in graph):
        apply(graph, PAST_MOVEMENT)
        tabulate(graph)
        apply(graph, (*INTEGER_PRODUCTS, *INTEGER_POOLS))
        apply(graph, [spell_dequantize])
        apply(graph, [integer_bias])
        apply(graph, [spell_quantize])
