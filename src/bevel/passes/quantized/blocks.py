"""Products and lookups that read weights of a few bits as they are stored."""

import numpy as np

from bevel.graph import Array, Value
from bevel.ops.blocks import Blocked, packed_codes
from bevel.passes.rewrite import Patch


def blocked(codes: Array, scales: Array, zeros: Array | None, bits: int, size: int) -> Blocked:
    """From a matrix with an element for each code. Signed codes and zeros are made unsigned."""
    shift = 0 if codes.dtype.name.startswith("u") else 1 << bits - 1

    def unsigned(array: Array) -> Array:
        return np.asarray(array.astype(np.uint8) + np.uint8(shift))

    zeros = zeros if zeros is None or zeros.dtype == np.float32 else unsigned(zeros)
    return Blocked(packed_codes(unsigned(codes), bits), scales, zeros, bits, size, codes.shape[1])


def block_matmul(patch: Patch, x: Value, matrix: Blocked, *, rounds: bool = False) -> Value:
    return _on_matrix(patch, "bevel.BlockMatMul", x, matrix, rounds=int(rounds))


def block_gather(patch: Patch, indices: Value, matrix: Blocked, *, checked: bool = False) -> Value:
    attributes = {"depth": matrix.depth, "checked": int(checked)}
    return _on_matrix(patch, "bevel.BlockGather", indices, matrix, **attributes)


def _on_matrix(patch: Patch, op: str, x: Value, matrix: Blocked, **attributes: int) -> Value:
    codes, scales, zeros, bits, block_size, _ = matrix
    return patch.add(op, x, codes, scales, zeros, bits=bits, block_size=block_size, **attributes)
