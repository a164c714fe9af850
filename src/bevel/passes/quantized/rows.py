"""Bytes with a range for each row, which standard ONNX spells in nine nodes."""

import numpy as np

from bevel.graph import Value, present
from bevel.ops.quantized import LEAST_ROW_STEP
from bevel.ops.reductions import reduced_axes
from bevel.passes.quantized.movement import fixed_parameters
from bevel.passes.rewrite import Constant, Match, Op, Pattern, rewrite

X, FACTORS, SHIFTS = Pattern(), Constant(), Constant()
ROWS = X * FACTORS + SHIFTS
LOW, HIGH = Op("ReduceMin", ROWS), Op("ReduceMax", ROWS)
STEP = Op("Max", (HIGH - LOW) / 255, LEAST_ROW_STEP)


@rewrite(Op("QuantizeLinear", (ROWS - LOW) / STEP), shared=True)
def quantize_rows(match: Match) -> Value | str:
    x, vectors = match[X], (match[FACTORS], match[SHIFTS])
    if x.dtype != np.float32 or not x.rank or any(v.shape != x.shape[-1:] for v in vectors):
        return "it is not float32 with a factor and a shift for each column"
    for end in (LOW, HIGH):
        if reduced_axes(match.producer(end)) != (x.rank - 1,) or match[end].rank != x.rank:
            return "its ranges are not those of rows"
    if match.node.output.dtype != np.uint8 or fixed_parameters(match.node) != (1, 0):
        return "it does not round to the bytes from 0 to 255"
    codes, low, step = present(match.add_node("bevel.QuantizeRows", x, *vectors, outputs=3).outputs)
    match.replace(match[LOW], low)
    match.replace(match[STEP], step)
    return codes
