import numpy as np
import onnx
import pytest

from bevel import BevelError, Session
from tests.backends.cpu.kernels.support import model_of, run, sample
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime
from tests.support.guarded import SIZES, each_target, guarded_session

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def feeds_of(op, steps, batch, size, ways):
    rows = GATES[op] * size
    shapes = {"x": (steps, batch, 5), "w": (ways, rows, 5), "r": (ways, rows, size)}
    shapes |= {"b": (ways, 2 * rows), "h": (ways, batch, size)}
    shapes |= {"c": (ways, batch, size), "p": (ways, 3 * size)} if op == "LSTM" else {}
    return {name: sample(shape, seed=ord(name)) / 3 for name, shape in shapes.items()}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@each_target
def test_lstm_against_numpy(target):
    body = 'y, hn, cn = LSTM(x, w, r, b, "", h, c)'
    for steps, batch, size in [*((3, n, n or 1) for n in SIZES), (0, 1, 17), (17, 1, 64)]:
        feeds = feeds_of("LSTM", steps, batch, size, 1)
        del feeds["p"]
        x, (w,), (r,), (b,), h, c = feeds.values()
        every = np.zeros((steps, 1, batch, size), "float32")
        for time in range(steps):
            i, o, f, g = np.split(x[time] @ w.T + h @ r.T + b.reshape(2, -1).sum(0), 4, -1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = every[time] = sigmoid(o) * np.tanh(c)
        h, c = (h, c) if steps else (0 * h, 0 * c)
        assert_close(run(target, body, outputs="y, hn, cn", **feeds), [every, h, c], 1e-5)


@each_target
def test_gru_against_numpy(target):
    for size in SIZES:
        feeds = feeds_of("GRU", 3, size, size or 1, 1)
        x, (w,), (r,), (b,), h = feeds.values()
        for row in x:
            given = np.split(row @ w.T + b[: len(w)], 3, -1)
            carried = np.split(h @ r.T + b[len(w) :], 3, -1)
            z, reset = (sigmoid(given[i] + carried[i]) for i in (0, 1))
            h = z * h + (1 - z) * np.tanh(given[2] + reset * carried[2])
        assert_close(
            run(target, '"", y = GRU<linear_before_reset=1>(x, w, r, b, "", h)', **feeds), h, 1e-5
        )


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LSTM", 'direction="bidirectional"'),
        ("LSTM", 'direction="reverse", clip=0.4, input_forget=1'),
        (
            "LSTM",
            'activations=["HardSigmoid", "LeakyRelu", "Softsign"], '
            "activation_alpha=[0.3, 0.1], activation_beta=[0.4]",
        ),
        ("GRU", 'direction="bidirectional", activations=["Sigmoid", "Tanh", "Sigmoid", "Relu"]'),
        ("GRU", 'direction="bidirectional", linear_before_reset=1'),
        ("RNN", 'direction="bidirectional"'),
        ("RNN", 'direction="bidirectional", activations=["Relu", "Tanh"], clip=0.7'),
    ],
)
def test_options_and_ragged_batches_with_constant_weights(op, options):
    feeds = feeds_of(op, 6, 4, 20, 2 if "bidirectional" in options else 1)
    feeds["n"] = np.array([6, 1, 3, 5], "int32")
    outputs, more = ("y, hn, cn", ", c, p") if op == "LSTM" else ("y, hn", "")
    body = f"{outputs} = {op}<hidden_size=20, {options}>(x, w, r, b, n, h{more})"
    weights = [onnx.numpy_helper.from_array(feeds.pop(name), name) for name in "wrb"]
    model = model_of(body, [(name, x.dtype, x.shape) for name, x in feeds.items()], outputs)
    model.graph.initializer.extend(weights)
    reference = Session(model.SerializeToString(), backends=["reference"])
    for session in (guarded_session(model, threads=2), reference):
        assert_close(session.run(feeds), run_onnxruntime(model, feeds), 1e-5)


def test_a_length_beyond_the_sequence_is_an_error():
    feeds = feeds_of("GRU", 3, 1, 4, 1) | {"n": np.array([4], "int32")}
    with pytest.raises(BevelError, match=r"node 0.*length, 4, is out of range"):
        run(None, "y = GRU(x, w, r, b, n, h)", **feeds)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_an_empty_sequence_leaves_states_of_zero(backend, op, gates):
    states = "h, c" if op == "LSTM" else "h"
    text = f"""g (float[4, 3, 2] x, int32[3] lengths) => (y, {states}) {{
        y, {states} = {op}<hidden_size=2, direction="bidirectional">(
            x, w, w, "", lengths, {", ".join(["first"] * len(states.split()))}) }}"""
    model = onnx_model(text, w=random_floats(2, 2 * gates, 2), first=random_floats(2, 3, 2))
    feeds = {"x": random_floats(4, 3, 2), "lengths": np.int32([4, 0, 2])}
    session = Session(model.SerializeToString(), backends=[backend])
    assert_close(session.run(feeds), run_onnxruntime(model, feeds))
