"""What tests share: small models from text, ONNX Runtime as the judge, and closeness."""

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser


def onnx_model(text, opset=21, **initializers):
    """A ModelProto from ONNX's text syntax. Keyword arrays become initializers.

    onnx_model("g (float[N, 2] x) => (float[N, 2] y) { y = Add(x, b) }", b=np.ones(2, "f"))
    """
    if not text.lstrip().startswith("<"):
        ir_version = 10 if opset <= 22 else onnx.IR_VERSION
        text = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>\n{text}'
    model = onnx.parser.parse_model(text)
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def onnx_bytes(text, opset=21, **initializers):
    """As onnx_model, serialized: `bevel.load` and `bevel.Session` take this."""
    return onnx_model(text, opset, **initializers).SerializeToString()


def onnxruntime_session(model, optimize=False):
    """ONNX Runtime on one thread, from a path, bytes or a ModelProto."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_onnxruntime(model, feeds):
    """{output name: array}. `model` may also be a session, to load a large model only once."""
    session = model if hasattr(model, "run") else onnxruntime_session(model)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_close(actual, expected, tolerance=2e-4, name="the array"):
    """Arrays, or dicts or lists of them, agree in shape, dtype and value.

    Floats may differ by `tolerance` times the largest finite magnitude expected, and must have
    their NaNs and infinities in the same places. All else must be equal.
    """
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key in expected:
            assert_close(actual[key], expected[key], tolerance, repr(key))
    elif isinstance(expected, list | tuple):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_close(*pair, tolerance, f"{name}, item {index}")
    else:
        _assert_arrays_close(np.asarray(actual), np.asarray(expected), tolerance, name)


def _assert_arrays_close(actual, expected, tolerance, name):
    assert actual.shape == expected.shape, f"{name} is {actual.shape}, not {expected.shape}"
    assert actual.dtype == expected.dtype, f"{name} is {actual.dtype}, not {expected.dtype}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=name)


def random_floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)
