"""Operator fusion, for a typed and folded graph of core operators whose dims are canonical."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from bevel.graph import Graph
from bevel.passes.fuse.activations import ACTIVATIONS
from bevel.passes.fuse.attention import attention, attention_with_weights
from bevel.passes.fuse.cleanup import CLEANUP
from bevel.passes.fuse.duplicates import merge_duplicates
from bevel.passes.fuse.elementwise import gather_elementwise
from bevel.passes.fuse.images import pointwise_conv_before_resize, pool_of_whole_image
from bevel.passes.fuse.normalization import NORMALIZATIONS
from bevel.passes.fuse.transposes import SINK_TRANSPOSES
from bevel.passes.fuse.weights import FOLD_INTO_WEIGHTS, join_projections
from bevel.passes.quantized.blocks import ON_BLOCKS
from bevel.passes.quantized.movement import PAST_MOVEMENT
from bevel.passes.quantized.pools import INTEGER_POOLS
from bevel.passes.quantized.products import INTEGER_PRODUCTS, integer_bias
from bevel.passes.quantized.rows import quantize_rows
from bevel.passes.quantized.scaling import spell_dequantize, spell_quantize
from bevel.passes.quantized.tables import tabulate
from bevel.passes.rewrite import Rewrite, apply


class Stage(NamedTuple):
    """Rewrites that are applied until none fits, or a function of the graph.

    With `needs`, it is passed over unless the graph has one of those operators.
    """

    name: str
    work: Sequence[Rewrite] | Callable[[Graph], None]
    needs: Collection[str] = ()


_QUANTIZED = ("QuantizeLinear", "DequantizeLinear")

STAGES = (
    Stage("cleanup", CLEANUP),
    Stage("blocks", ON_BLOCKS, needs=["bevel.BlockMatrix", "bevel.BlockGather"]),
    Stage("rows", [quantize_rows], needs=["ReduceMin"]),
    Stage("duplicates", merge_duplicates),
    # Whole patterns come first, as the later stages would take pieces out of them.
    Stage("patterns", (*CLEANUP, *NORMALIZATIONS, *ACTIVATIONS, attention)),
    Stage("attention weights", [attention_with_weights], needs=["Softmax"]),
    Stage("transposes", (*CLEANUP, *SINK_TRANSPOSES, pool_of_whole_image)),
    Stage("integer movement", PAST_MOVEMENT, needs=_QUANTIZED),
    Stage("tables", tabulate, needs=_QUANTIZED),
    Stage("integer products", (*INTEGER_PRODUCTS, *INTEGER_POOLS), needs=_QUANTIZED),
    Stage("dequantize", [spell_dequantize], needs=_QUANTIZED),
    Stage("integer biases", [integer_bias], needs=["ConvInteger", "MatMulInteger"]),
    Stage("quantize", [spell_quantize], needs=_QUANTIZED),
    Stage("weights", (*CLEANUP, *FOLD_INTO_WEIGHTS)),
    Stage("resizes", [pointwise_conv_before_resize], needs=["Resize"]),
    Stage("new duplicates", merge_duplicates),
    Stage("projections", [join_projections], needs=["MatMul"]),
    Stage("element-wise chains", gather_elementwise),
)


def fuse(graph: Graph, *, without: Collection[str] = ()) -> None:
    """Runs the stages, but for those that a backend names since it has no kernels for their work.

    Afterwards every element-wise node is inside a `bevel.Elementwise`, and no QuantizeLinear or
    DequantizeLinear is left.
    """
    for node in graph:
        for body in node.subgraphs:
            fuse(body, without=without)
    for name, work, needs in STAGES:
        if name in without or (needs and not any(node.op in needs for node in graph)):
            continue
        if callable(work):
            work(graph)
        else:
            apply(graph, work)
