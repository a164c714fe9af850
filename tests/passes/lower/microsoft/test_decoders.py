"""The operators of ONNX Runtime's language models, against ONNX Runtime."""

import numpy as np
import onnx.helper
import pytest

import bevel
from tests.support import assert_close, random_floats, run_onnxruntime

PORTS = (
    "q k v past_k past_v lasts total cos sin ids bias sinks k_scale v_scale q_gain k_gain counts"
)
HEADS, SHARED, WIDTH = 4, 2, 16


def one_node(op, inputs, feeds, outputs, **attributes):
    """All dims are open, as many files leave them."""
    domain, _, op = op.rpartition(".")
    names = [name if name in feeds else "" for name in inputs.split()]
    while not names[-1]:
        names.pop()
    types = {name: onnx.helper.np_dtype_to_tensor_dtype(a.dtype) for name, a in feeds.items()}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, names, outputs, domain=domain, **attributes)],
        "g",
        [
            onnx.helper.make_tensor_value_info(n, types[n], [None] * a.ndim)
            for n, a in feeds.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(name) for name in outputs if name],
    )
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def grouped(feeds, outputs=("y", "keys", "values"), **attributes):
    attributes = {"num_heads": HEADS, "kv_num_heads": SHARED} | attributes
    return one_node("com.microsoft.GroupQueryAttention", PORTS, feeds, outputs, **attributes)


def step(new, ends, room=None, packed=False, **others):
    """`room` is the length of the past's arrays, if there are any."""
    batch = len(ends)
    feeds = {"lasts": np.int32(ends) - 1, "total": np.array(max(*ends, new), np.int32)}
    feeds["q"] = random_floats(batch, new, (HEADS + 2 * SHARED * packed) * WIDTH)
    for seed, name in enumerate("kv", 1):
        if not packed:
            feeds[name] = random_floats(batch, new, SHARED * WIDTH, seed=seed)
        if room is not None:
            feeds[f"past_{name}"] = random_floats(batch, SHARED, room, WIDTH, seed=seed)
    return feeds | others


def tables(pairs=WIDTH // 2):
    turns = random_floats(40, pairs)
    return {"cos": np.cos(turns), "sin": np.sin(turns)}


ROTARY = {"do_rotary": 1}
IDS = np.int64([[7, 2, 9], [1, 1, 30]])
CASES = {
    "a prompt without a past": (step(9, [9]), {}),
    "a ragged prompt": (step(9, [9, 4], 0, **tables()), ROTARY),
    "a ragged token": (step(1, [12, 5], 11, **tables()), ROTARY),
    "a shared buffer": (step(1, [12, 5], 20, packed=True, **tables()), ROTARY),
    "tokens after a past": (step(9, [20], 11, **tables()), ROTARY | {"rotary_interleaved": 1}),
    "ids of a prompt": (step(3, [3, 3], 0, ids=IDS, **tables()), ROTARY),
    "ids after a past": (step(3, [8], 5, ids=IDS[:1], **tables()), ROTARY),
    "a window and a cap": (step(9, [20], 11), {"local_window_size": 4, "softcap": 1.5}),
    "a smooth softmax": (step(1, [6], 5), {"smooth_softmax": 1, "scale": 0.4}),
    "sinks": (step(9, [9, 9], sinks=random_floats(HEADS)), {}),
    "a bias": (step(9, [9, 6], 0, bias=random_floats(1, HEADS, 9, 9)), {"softcap": 2.0}),
    "a token's bias": (step(1, [9, 6], 8, bias=random_floats(2, 1, 1, 9)), {}),
    "both directions": (step(9, [9, 6], 0), {"causal": 0}),
    "another layer's cache": (
        step(2, [7], 7, **tables()) | dict.fromkeys("kv", random_floats(1, 0, SHARED * WIDTH)),
        ROTARY,
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_group_query_attention(case, backend):
    feeds, attributes = CASES[case]
    model = grouped(feeds, **attributes)
    assert_close(bevel.Session(model, backends=[backend]).run(feeds), run_onnxruntime(model, feeds))


def test_a_partial_rotation_and_float16():
    feeds = step(5, [9], 4, **tables())
    feeds = {n: np.tile(a, 2) if a.ndim > 2 else a for n, a in feeds.items()}
    feeds = {n: a.astype("e") if a.dtype.kind == "f" else a for n, a in feeds.items()}
    model = grouped(feeds, **ROTARY)
    actual = bevel.Session(model, backends=["cpu"]).run(feeds)
    assert_close(actual, run_onnxruntime(model, feeds), 2e-3)


@pytest.mark.parametrize("mode", [1, 2])
def test_the_scores_as_an_output(mode):
    feeds = step(3, [8], 5, bias=random_floats(1, 1, 3, 8), sinks=random_floats(HEADS))
    outputs = ("y", "keys", "values", "scores")
    model = grouped(feeds, outputs, qk_output=mode, local_window_size=4, softcap=3.0)
    assert_close(bevel.Session(model, backends=["cpu"]).run(feeds), run_onnxruntime(model, feeds))


def test_a_windowed_cache_keeps_the_rows_that_onnx_runtime_does():
    room, window, session = 7, 4, None
    for new, ends in [(3, [3]), (1, [7, 8]), (1, [11, 12]), (2, [9]), (10, [23])]:
        feeds = step(new, ends, room, bias=random_floats(1, 1, new, max(ends)), **tables())
        model = grouped(feeds, local_window_size=window, sliding_window_cache=1, **ROTARY)
        session = session or bevel.Session(model, backends=["cpu"])
        actual, expected = session.run(feeds), run_onnxruntime(model, feeds)
        assert_close(actual["y"], expected["y"])
        for index, end in enumerate(ends):
            rows = end if end <= room else window + (end - window) % (room - window + 1)
            for name in ("keys", "values"):
                assert_close(actual[name][index, :, :rows], expected[name][index, :, :rows])


def test_padded_chunks_count_only_their_own_tokens():
    feeds = step(5, [9, 8], 16, counts=np.int32([5, 2]), **tables())
    model = grouped(feeds, **ROTARY)
    actual, expected = (
        bevel.Session(model, backends=["cpu"]).run(feeds),
        run_onnxruntime(model, feeds),
    )
    for index, (count, end) in enumerate([(5, 9), (2, 8)]):
        assert_close(actual["y"][index, :count], expected["y"][index, :count])
        assert_close(actual["keys"][index, :, :end], expected["keys"][index, :, :end])


@pytest.mark.parametrize(
    ("bits", "kind"), [(8, "PER_TENSOR"), (8, "PER_CHANNEL"), (4, "PER_CHANNEL")]
)
def test_a_quantized_cache(bits, kind):
    feeds = step(3, [8], 5, **tables())
    for seed, name in enumerate("kv"):
        shape = (1,) if kind == "PER_TENSOR" else (1, SHARED, 1, WIDTH)
        feeds[f"{name}_scale"] = (1 + abs(random_floats(*shape, seed=seed))) / 2 ** (bits - 1)
        codes = np.random.default_rng(seed).integers(0, 256, (1, SHARED, 5, WIDTH * bits // 8))
        feeds[f"past_{name}"] = codes.astype(np.int8 if bits == 8 else np.uint8)
    model = grouped(feeds, k_quant_type=kind, v_quant_type=kind, kv_cache_bit_width=bits, **ROTARY)
    assert_close(bevel.Session(model, backends=["cpu"]).run(feeds), run_onnxruntime(model, feeds))


def test_gains_normalize_each_head_first():
    """ONNX Runtime has these only on GPUs, so it is given the normalized operands."""
    feeds, gains = step(3, [8], 5, **tables()), {f"{n}_gain": random_floats(WIDTH) for n in "qk"}
    actual = bevel.Session(grouped(feeds | gains, **ROTARY), backends=["cpu"]).run(feeds | gains)
    for name in "qk":
        x = feeds[name].reshape(1, 3, -1, WIDTH)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gains[f"{name}_gain"]
        feeds[name] = x.reshape(1, 3, -1)
    assert_close(actual, run_onnxruntime(grouped(feeds, **ROTARY), feeds))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lasts": np.int32([-1])}, "a sequence's length is 0"),
        ({"lasts": np.int32([20])}, "ask for 20 rows of the past"),
        ({"total": np.array(0, np.int32)}, "total_sequence_length is 0"),
        ({"q": random_floats(1, 1, 30)}, "30 features do not divide into 4 heads"),
    ],
)
def test_lengths_that_do_not_suit_the_arrays_are_refused(change, message):
    feeds = step(1, [6], 5) | change
    with pytest.raises(bevel.BevelError, match=f"GroupQueryAttention.*{message}"):
        bevel.Session(grouped(feeds), backends=["cpu"]).run(feeds)


@pytest.mark.parametrize(
    ("shape", "ids", "pairs", "attributes"),
    [
        ((2, 3, 32), IDS, 4, {}),
        ((2, 3, 32), np.int64([5]), 8, {"interleaved": 1}),
        ((2, 3, 32), IDS, 3, {"num_heads": 2, "rotary_embedding_dim": 6, "interleaved": 1}),
        ((2, 4, 3, 8), np.int64([5]), 4, {}),
    ],
)
def test_rotary_embedding(shape, ids, pairs, attributes):
    feeds = {"x": random_floats(*shape), "ids": ids, **tables(pairs)}
    model = one_node("com.microsoft.RotaryEmbedding", "x ids cos sin", feeds, ["y"], **attributes)
    assert_close(bevel.Session(model, backends=["cpu"]).run(feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(("dtype", "axis"), [("f", -1), ("f", 1), ("e", -1)])
def test_simplified_normalization(dtype, axis):
    feeds = {"x": random_floats(2, 3, 8), "gain": random_floats(*(2, 3, 8)[axis:])}
    feeds = {name: array.astype(dtype) for name, array in feeds.items()}
    model = one_node("SimplifiedLayerNormalization", "x gain", feeds, ["y", "inverse"], axis=axis)
    actual = bevel.Session(model, backends=["cpu"]).run(feeds)
    assert_close(actual, run_onnxruntime(model, feeds), 1e-3)


@pytest.mark.parametrize("skip", [(2, 3, 8), (3, 8)])
def test_skip_simplified_normalization(skip):
    feeds = {"x": random_floats(2, 3, 8), "skip": random_floats(*skip, seed=1)}
    feeds |= {"gain": random_floats(8), "bias": random_floats(8, seed=1)}
    op, outputs = "com.microsoft.SkipSimplifiedLayerNormalization", ["y", "", "", "sum"]
    model = one_node(op, "x skip gain bias", feeds, outputs, epsilon=0.01)
    assert_close(bevel.Session(model, backends=["cpu"]).run(feeds), run_onnxruntime(model, feeds))
