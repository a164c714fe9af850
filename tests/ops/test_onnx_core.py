"""Running a model loads only parts of `onnx`, and leaves the package whole for whoever wants it."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from bevel.ops import protos

SCRIPT = """
import sys
import numpy as np
import bevel

path = sys.argv[1]
result = bevel.Session(path).run({"x": np.float32([1, 2])})["y"]
assert result.tolist() == [[4, 6]], result
assert not {"onnx", "ml_dtypes"} & set(sys.modules)

import onnx
from bevel.ops.onnx_core import definitions, messages

assert onnx.onnx_ml_pb2.ModelProto is onnx.ModelProto is messages.ModelProto
assert onnx.onnx_cpp2py_export.defs.OpSchema is onnx.defs.OpSchema is definitions.defs.OpSchema
onnx.checker.check_model(onnx.load(path), full_check=True)
"""


def test_a_run_imports_neither_onnx_nor_ml_dtypes_and_both_work_afterwards(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 20]>
    g (float[2] x) => (float[1, n] y) <int8[2] w = {3, 4}> {
        f = Cast<to=1>(w)
        places = NonZero(x)
        picked = Gather(x, places)
        y = Sum(picked, f)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    command = [sys.executable, "-W", "error", "-c", SCRIPT, tmp_path / "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_small_type_can_be_named_before_anything_has_imported_it():
    script = "import bevel; print(bevel.Graph().add_input('x', 'bfloat16', [2]).type)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "bfloat16[2]\n"


@pytest.mark.parametrize("code", sorted(helper.get_all_tensor_dtypes() - {TensorProto.STRING}))
def test_element_types_and_tensors_are_read_as_onnx_reads_them(code):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    assert (protos.dtype_from_code(code), protos.dtype_to_code(dtype)) == (dtype, code)
    assert protos.schema_type(dtype) == f"tensor({TensorProto.DataType.Name(code).lower()})"
    array = np.array([[-2, 0, 1], [1, 127, -128]]).astype(dtype)
    for proto in (numpy_helper.from_array(array), helper.make_tensor("", code, (2, 3), array)):
        found, expected = protos.array_from_proto(proto), numpy_helper.to_array(proto)
        assert (found.dtype, found.shape) == (dtype, (2, 3))
        assert found.tobytes() == expected.tobytes()
    for written in (array, array.T, array[0, :1].reshape(())):
        assert protos.array_to_proto(written, "w") == numpy_helper.from_array(written, "w")
