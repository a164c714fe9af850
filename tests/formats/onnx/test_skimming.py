"""A file read without its large tensors is the same model, and is refused for the same reasons."""

import numpy as np
import onnx
import pytest

import bevel
from bevel import formats
from bevel.runtime.cache.originals import arrays_of
from tests.support import onnx_model, random_floats

A, B, C = random_floats(3, 5000)


def nested():
    """Large tensors as a weight, as an attribute, and as a weight of a body."""
    text = """g (bool c) => (float[5000] y) {
        b = Constant<value = float {0}>()
        y = If(c) <then_branch = t () => (float[5000] s) { s = Add(a, b) },
                   else_branch = e () => (float[5000] d) { d = Neg(inner) }>
    }"""
    model = onnx_model(text, a=A)
    constant, branch = model.graph.node
    constant.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(B))
    branch.attribute[1].g.initializer.append(onnx.numpy_helper.from_array(C, "inner"))
    return model


def outcome(load, path):
    try:
        return [array.tobytes() for array in arrays_of(load(path).graph)]
    except bevel.BevelError as error:
        return str(error)


def test_large_tensors_are_views_of_the_file_wherever_they_are(tmp_path):
    onnx.save(nested(), path := tmp_path / "m.onnx")
    arrays = list(arrays_of(formats.load_mapped(path).graph))
    assert np.array_equal(arrays, [A, B, C])
    with open(path, "r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert not np.any(arrays)


@pytest.mark.parametrize("dims", [4999, 5001])
def test_data_of_the_wrong_size_is_named(dims, tmp_path):
    model = nested()
    model.graph.initializer[0].dims[0] = dims
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(bevel.BevelError, match="weight 'a': the size of its data disagrees"):
        formats.load_mapped(tmp_path / "m.onnx")


def test_a_damaged_file_fares_as_it_does_when_read_whole(tmp_path):
    data, path = nested().SerializeToString(), tmp_path / "m.onnx"
    headers = [
        at - back for x in (A, B, C) for at in [data.index(x.tobytes())] for back in range(24)
    ]
    damaged = [
        data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :] for at in headers for bit in (1, 128)
    ]
    for content in (*damaged, *(data[:size] for size in range(1, len(data), 4999))):
        path.write_bytes(content)
        assert outcome(formats.load_mapped, path) == outcome(formats.load, path)
