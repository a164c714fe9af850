"""Each lowering against ONNX Runtime. `lowered` also checks that only core operators are left."""

import numpy as np
import pytest

from tests.passes.rewriting import i64, lowered
from tests.support import onnx_model, random_floats
from tests.support.guarded import guarded_session


def check(call, inputs, feeds=None, *, outputs="y", **more):
    ops = lowered(f"g ({inputs}) => ({outputs}) {{ {outputs} = {call} }}", feeds, **more)
    assert ops
    return ops


IMAGE = "float[N,4,5,6] x"
VECTORS = {name: np.abs(random_floats(4, seed=seed)) + 0.1 for seed, name in enumerate("abcd")}


@pytest.mark.parametrize(
    ("call", "opset"),
    [
        ("BatchNormalization<epsilon=0.01>(x, a, b, c, d)", 15),
        ("InstanceNormalization(x, a, b)", 17),
        ("GroupNormalization<num_groups=2>(x, a, b)", 21),
        ("LpNormalization<axis=1, p=1>(x)", 17),
        ("LpNormalization(x)", 17),
        ("MeanVarianceNormalization(x)", 13),
        ("LRN<size=3, alpha=0.5, bias=2.0>(x)", 13),
        ("GlobalAveragePool(x)", 13),
        ("GlobalMaxPool(x)", 13),
        ("GlobalLpPool<p=3>(x)", 13),
        ("LpPool<kernel_shape=[2,3], strides=[2,2], pads=[1,0,0,1], p=3>(x)", 18),
        ("LpPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)", 18),
        ("ReduceL1<axes=[1,-1]>(x)", 13),
        ("ReduceL2<keepdims=0>(x)", 18),
        ("ReduceSumSquare<axes=[2], keepdims=0>(x)", 13),
        ("ReduceLogSumExp<axes=[2], keepdims=0>(x)", 13),
        ("Softmax(x)", 11),
        ("LogSoftmax<axis=-2>(x)", 11),
        ("Hardmax(x)", 11),
        ("Hardmax<axis=1>(x)", 13),
        ("Clip<min=-0.5>(x)", 10),
        ("Mean(x, x, x)", 13),
        ("Selu(x)", 10),
        ("Celu<alpha=2.0>(x)", 13),
        ("Mish(x)", 18),
        ("Softsign(x)", 13),
        ("Shrink<bias=0.25>(x)", 13),
        ("ThresholdedRelu<alpha=0.25>(x)", 13),
        ("Trilu<upper=0>(x)", 14),
        ("DepthToSpace<blocksize=2>(x)", 13),
        ("Upsample<scales=[1.0,1.0,2.0,1.5]>(x)", 7),
        ('Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)', 7),
    ],
)
def test_operators_on_an_image(call, opset):
    check(call, IMAGE, opset=opset, **VECTORS)


@pytest.mark.parametrize("call", ["ReduceSum<noop_with_empty_axes=1>(x)", "Dropout(x)", "Max(x)"])
def test_an_operator_that_changes_nothing_leaves_no_node(call):
    assert lowered(f"g ({IMAGE}) => (y) {{ y = {call} }}", opset=13) == []


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space(mode):
    check(f'DepthToSpace<blocksize=2, mode="{mode}">(x)', "float[N,12,2,3] x")


def test_space_to_depth():
    check("SpaceToDepth<blocksize=2>(x)", "float[N,3,4,6] x")


def test_old_resize_rounds_up_where_it_shrinks():
    check("Resize(x, s)", IMAGE, opset=10, s=np.float32([1, 1, 0.6, 1.7]))


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize(("axis", "shape"), [(-1, (6,)), (2, (5, 6)), (1, (4, 5, 6)), (-1, (5, 6))])
def test_normalization_over_trailing_axes(op, axis, shape):
    assert op in check(f"{op}<axis={axis}>(x, s)", IMAGE, opset=23, s=random_floats(*shape))


def test_layer_normalization_gives_its_statistics():
    check("LayerNormalization(x, s, s)", IMAGE, outputs="y, mean, inverse", s=random_floats(6))


def test_batch_normalization_in_training():
    check("BatchNormalization<training_mode=1>(x, a, b, c, d)", IMAGE, outputs="y, m, v", **VECTORS)


def test_a_zero_vector_normalizes_to_zero():
    check("LpNormalization(x)", "float[2,2] x", {"x": np.float32([[0, 0], [3, 4]])})


def test_log_sum_exp_does_not_overflow():
    feeds = {"x": np.float32([[1000, 1001], [-np.inf, 2]])}
    check("ReduceLogSumExp(x, k)", "float[2,2] x", feeds, k=i64(1))


@pytest.mark.parametrize("options", ["", "<transA=1>", "<transB=1, alpha=0.5, beta=2.0>"])
@pytest.mark.parametrize("bias", [(), (3,), (3, 1)])
def test_gemm(options, bias):
    check(f"Gemm{options}(a, b, c)", "float[3,3] a, float[3,3] b", c=random_floats(*bias))


@pytest.mark.parametrize(("a", "b"), [("3", "3"), ("N,2,3", "3"), ("3", "N,3,2")])
def test_matmul_of_a_vector(a, b):
    assert "Reshape" in check("MatMul(a, b)", f"float[{a}] a, float[{b}] b")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij, bjk -> bik", ["N,3,4", "N,4,5"]),
        ("bhld,lrd->bhlr", ["N,3,4,5", "4,2,5"]),
        ("ij,kj", ["3,4", "5,4"]),
        ("ba", ["3,4"]),
        ("i,j->ji", ["3", "4"]),
        ("i,i", ["3", "3"]),
        ("...ii->...i", ["N,3,3"]),
        ("ii", ["3,3"]),
        ("ijk->j", ["3,4,5"]),
        ("...ij,...jk->...ik", ["N,1,3,4", "1,5,4,2"]),
        ("ij,jk,kl->li", ["2,3", "3,4", "4,5"]),
        ("ij,ij->i", ["3,4", "3,1"]),
    ],
)
def test_einsum(equation, shapes):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"float[{shape}] {name}" for name, shape in zip(names, shapes, strict=True))
    check(f'Einsum<equation="{equation}">({", ".join(names)})', inputs)


def test_tile():
    check("Tile(x, r)", IMAGE, r=i64(2, 1, 3, 1))


@pytest.mark.parametrize("k", [-9, -1, 2])
def test_trilu_with_its_edge_given_at_run_time(k):
    check("Trilu(x, k)", "float[N,3,5] x, int64 k", {"k": np.array(k)})


def test_eye_like():
    check("EyeLike<k=-1, dtype=7>(x)", "float[N,4] x")


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_wraps_negative_indices_and_ignores_the_rest(axis):
    feeds = {"x": np.array([[0, -1, 7], [3, -9, -4]])}
    check(f"OneHot<axis={axis}>(x, n, v)", "int64[N,3] x", feeds, n=i64(4), v=np.float32([2, 5]))


@pytest.mark.parametrize("axes", ["batch_axis=0, time_axis=1", "batch_axis=1, time_axis=0"])
def test_reverse_sequence(axes):
    check(f"ReverseSequence<{axes}>(x, n)", "float[3,3,2] x, int64[3] n", {"n": i64(3, 1, 2)})


def test_old_scatter_and_top_k():
    check("Scatter<axis=1>(x, i, u)", "float[1,4] x, float[1,2] u", opset=9, i=np.array([[3, 0]]))
    check("TopK<k=2>(x)", IMAGE, outputs="y, i", opset=9)


def test_dropout_gives_a_full_mask():
    check("Dropout(x)", IMAGE, outputs="y, mask")


@pytest.mark.parametrize("options", ["", "<interleaved=1>", "<rotary_embedding_dim=4>"])
def test_rotary_embedding(options):
    width = 2 if "dim" in options else 4
    tables = {"c": random_floats(9, width), "s": random_floats(9, width, seed=1)}
    feeds = {"p": np.array([[0, 1, 2], [8, 3, 3]])}
    inputs = "float[N,4,3,8] x, int64[N,3] p"
    check(f"RotaryEmbedding{options}(x, c, s, p)", inputs, feeds, opset=23, **tables)


def test_attention_with_a_cache_and_a_cap():
    call = "Attention<q_num_heads=4, kv_num_heads=2, softcap=2.0, is_causal=1>(q, k, v, , pk, pv)"
    inputs = "float[N,3,16] q, float[N,3,8] k, float[N,3,8] v, float[N,2,P,4] pk, float[N,2,P,4] pv"
    check(call, inputs, outputs="y, keys, values", opset=23)


def test_bytes_are_interpolated_as_floats_and_rounded():
    text = 'g (uint8[1,4] x) => (y) { y = Resize<mode="linear">(x, , by) }'
    session = guarded_session(onnx_model(text, by=np.float32([1, 2])))
    y = session.run({"x": np.uint8([[0, 255, 10, 13]])})["y"]
    assert (y.dtype, y.tolist()) == (np.uint8, [[0, 64, 191, 194, 71, 11, 12, 13]])
