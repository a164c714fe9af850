"""The tiled matrix product that serves MatMul, convolutions and attention.

A work-group makes 32 rows by 64 columns. Sixteen steps of the sum at a time, it loads both factors
into local memory; each work-item then adds to its own 4 rows by 8 columns, held in registers.
A row is a position along all axes of the output but the last.
"""

import numpy as np

from bevel.backends.opencl.formula import Output
from bevel.backends.opencl.schedule import Call, Schedule
from bevel.backends.opencl.source import Argument
from bevel.backends.tensor import Tensor
from bevel.dims import Dim, ceil_div, product

_ROWS, _COLUMNS = 32, 64
_PRODUCT = """
__local float left[16][32];
__local float right[16][64] __attribute__((aligned(32)));
__local float made[32][64] __attribute__((aligned(32)));
const int item = get_local_id(0), across = (columns + 63) / 64, down = (rows + 31) / 32;
const int left_edge = get_group_id(0) % across * 64, top = get_group_id(0) / across % down * 32;
const int batch = get_group_id(0) / across / down;
int at[RANK], batch_at[COUNT(batches)];
unravel(batch, batches, COUNT(batches), batch_at);
b += offset_of(batch_at, b_step, COUNT(batches));
b += min(left_edge + item, columns - 1) * b_step[COUNT(batches) + 1];
unravel(batch * row_jump + min(top + item / 2, rows - 1), shape, RANK - 1, at);

float8 sums[4] = {(float8)0, (float8)0, (float8)0, (float8)0};
for (int start = 0; start < depth; start += 16) {
    const int k = start + item % 2 * 8;
    float loaded[8];
    LOAD_LEFT
    FOR(j, 8) left[item % 2 * 8 + j][item / 2] = loaded[j];
    for (int j = 0; j < 16; j++)
        right[j][item] = start + j < depth ? b[(start + j) * b_step[COUNT(batches)]] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int j = 0; j < 16; j++) {
        const float8 line = *(__local float8 *)&right[j][item % 8 * 8];
        FOR(i, 4) sums[i] += left[j][item / 8 * 4 + i] * line;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Through local memory again, so that neighbouring work-items store neighbouring elements. */
FOR(i, 4) *(__local float8 *)&made[item / 8 * 4 + i][item % 8 * 8] = sums[i];
barrier(CLK_LOCAL_MEM_FENCE);
if (left_edge + item < columns) {
    unravel(batch * row_jump + top, shape, RANK - 1, at);
    at[RANK - 1] = batch * column_jump + left_edge + item;
    for (int i = 0; i < min(rows - top, 32); i++) {
        const float value = made[i][item] + bias[at[RANK - 1] * bias_step[0]];
        $store
        advance(shape, RANK - 1, at);
    }
}
"""


def tiled_product(
    s: Schedule,
    name: str,
    load_left: str,
    b: Tensor,
    bias: Tensor | None,
    output: Output,
    *,
    side_by_side: bool,
    **arguments: Argument,
) -> Call:
    """`b` is [batches..., depth, columns], with at least one axis of batches.

    Each batch makes its own rows of the output, or if `side_by_side`, its own columns.
    `load_left` sets `loaded` to the left factor's steps `k` to `k + 7`, for the row at `at`.
    """
    *batches, depth, columns = b.shape
    shape = output.tensor.shape
    rows: Dim = product(shape[0 if side_by_side or batches == [1] else len(batches) : -1])
    return s.launch(
        name,
        _PRODUCT.replace("LOAD_LEFT", load_left),
        output,
        product(batches) * ceil_div(rows, _ROWS) * ceil_div(columns, _COLUMNS),
        b=b,
        bias=bias or Tensor.of(np.zeros((), np.float32)),
        batches=tuple(batches),
        rows=rows,
        columns=columns,
        depth=depth,
        row_jump=0 if side_by_side else rows,
        column_jump=columns if side_by_side else 0,
        **arguments,
    )
