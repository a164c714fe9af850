import inspect

import numpy as np
import pytest
from ai_edge_litert import interpreter as peer
from ai_edge_litert import schema_py_generated as schema

from bevel import BevelError, Graph
from bevel.compat import litert
from tests.support import assert_close
from tests.support.tflite import (
    Spec,
    add_operator,
    edited,
    floats,
    ints,
    lstm,
    one_operator,
    operand,
    random_array,
    resource,
    to_bytes,
    weights,
    with_resources,
)


def both(data):
    return litert.Interpreter(model_content=data), peer.Interpreter(model_content=data)


def run(interpreter, x):
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def dense():
    stored = weights(3, 4, dtype=np.int8, scale=[0.1, 0.2, 0.3], axis=0)
    inputs = [Spec((None, 4), np.int8, 0.5, -3), stored]
    return to_bytes(one_operator("FULLY_CONNECTED", inputs, Spec((None, 3), np.int8, 40, 2)))


def test_details_are_litert_s_before_and_after_a_resize():
    ours, theirs = both(dense())
    for shape in (None, [5, 4]):
        for interpreter in (ours, theirs):
            if shape:
                interpreter.resize_tensor_input(0, shape, strict=True)
            interpreter.allocate_tensors()
        for method in ("get_input_details", "get_output_details"):
            np.testing.assert_equal(getattr(ours, method)(), getattr(theirs, method)())
    np.testing.assert_equal(ours.get_tensor_details(), theirs.get_tensor_details()[:3])
    x = random_array((5, 4), np.int8)
    assert_close(run(ours, x), run(theirs, x), tolerance=0)


def test_an_input_can_be_filled_in_place_and_outputs_are_copies():
    interpreter = litert.Interpreter(
        model_content=to_bytes(one_operator("NEG", [floats(2)], floats(2)))
    )
    interpreter.allocate_tensors()
    first = run(interpreter, np.float32([1, 2]))
    interpreter.tensor(0)()[:] = [3, 4]
    interpreter.invoke()
    assert (first.tolist(), interpreter.tensor(1)().tolist()) == ([-1, -2], [-3, -4])


def test_a_loose_resize_goes_beyond_the_signature_unless_it_would_garble():
    data = to_bytes(one_operator("RESHAPE", [floats(1, 4, 2), ints(1, -1)], floats(1, 8)))
    interpreter = litert.Interpreter(model_content=data)
    with pytest.raises(RuntimeError, match="signature"):
        interpreter.resize_tensor_input(0, [1, 6, 2], strict=True)
    interpreter.resize_tensor_input(0, [1, 6, 2])
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [1, 12]
    interpreter.resize_tensor_input(0, [2, 4, 2])
    with pytest.raises(RuntimeError, match="RESHAPE"):
        interpreter.allocate_tensors()


@pytest.mark.parametrize(("target", "garbled"), [((-1, 24), (1, 8, 6)), ((1, 24), (2, 2, 6))])
def test_a_loose_resize_must_keep_the_axes_that_a_fixed_reshape_stands_for(target, garbled):
    data = to_bytes(one_operator("RESHAPE", [floats(1, 4, 6), ints(*target)], floats(1, 24)))
    interpreter = litert.Interpreter(model_content=data)
    interpreter.resize_tensor_input(0, garbled)
    with pytest.raises(RuntimeError, match="RESHAPE"):
        interpreter.allocate_tensors()


def test_variables_last_from_one_invoke_to_the_next_until_reset():
    x, results = random_array((3, 3, 2), np.float32), []
    for interpreter in both(lstm()):
        interpreter.allocate_tensors()
        outputs = [run(interpreter, x), run(interpreter, x)]
        interpreter.reset_all_variables()
        results.append([*outputs, run(interpreter, x)])
    assert not np.allclose(results[1][0], results[1][1])
    assert_close(*results)


def test_each_signature_runs_its_own_subgraph():
    def add_signatures(model):
        other = to_bytes(one_operator("SUB", [floats(None), np.float32(1)], floats(None)))
        second = schema.ModelT.InitFromPackedBuf(other)
        model.buffers += second.buffers[1:]
        model.subgraphs += second.subgraphs
        ports = [schema.TensorMapT("b", 1), schema.TensorMapT("a", 0)], [schema.TensorMapT("y", 2)]
        model.signatureDefs = [
            schema.SignatureDefT(*ports, "difference", 0),
            schema.SignatureDefT(ports[0][1:], ports[1], "less_one", 1),
        ]

    data = edited(to_bytes(one_operator("SUB", [floats(2), floats(2)], floats(2))), add_signatures)
    ours, theirs = both(data)
    assert ours.get_signature_list() == theirs.get_signature_list()
    a, b = np.float32([1, 5, 2]), np.float32([3, 1, 1])
    for key, arrays in [("difference", {"a": a, "b": b}), ("less_one", {"a": a})]:
        assert_close(*(i.get_signature_runner(key)(**arrays) for i in (ours, theirs)))


@pytest.mark.parametrize(
    ("is_allocated", "misuse", "kind"),
    [
        (False, lambda i: i.invoke(), RuntimeError),
        (False, lambda i: i.set_tensor(0, np.zeros((1, 4), np.int8)), ValueError),
        (True, lambda i: i.set_tensor(0, np.zeros((1, 4), np.float32)), ValueError),
        (True, lambda i: i.set_tensor(0, np.zeros((2, 4), np.int8)), ValueError),
        (True, lambda i: i.get_tensor(99), ValueError),
        (True, lambda i: i.get_signature_runner(), ValueError),
    ],
)
def test_misuse_raises_what_litert_raises(is_allocated, misuse, kind):
    for interpreter in both(dense()):
        if is_allocated:
            interpreter.allocate_tensors()
        with pytest.raises(kind):
            misuse(interpreter)


def test_an_option_that_cannot_be_honoured_is_refused_by_name():
    with pytest.raises(BevelError, match="experimental_delegates"):
        litert.Interpreter(model_content=dense(), experimental_delegates=[object()])


def test_the_interface_is_litert_s_name_by_name():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [
            (p.name, p.kind, getattr(p.default, "name", p.default))
            for p in found
            if p.kind != p.VAR_KEYWORD
        ]

    own = {n: x for n, x in vars(peer).items() if getattr(x, "__module__", "") == peer.__name__}
    public = {name: x for name, x in own.items() if not name.startswith("_")}
    assert sorted(public) == sorted(litert.__all__)
    assert [(x.name, x.value) for x in litert.OpResolverType] == [
        (x.name, x.value) for x in public.pop("OpResolverType")
    ]
    for name, theirs in public.items():
        ours = getattr(litert, name)
        assert parameters(ours) == parameters(theirs), name
        for method in (n for n in vars(theirs) if n == "__call__" or not n.startswith("_")):
            pair = getattr(ours, method), getattr(theirs, method)
            assert type(pair[0]) is type(pair[1]), method
            assert not callable(pair[1]) or parameters(pair[0]) == parameters(pair[1]), method


def test_the_operators_are_listed_as_litert_lists_them():
    ours, theirs = both(dense())
    np.testing.assert_equal(ours._get_ops_details(), theirs._get_ops_details())


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4), (8,)])
def test_an_output_can_be_resized_and_an_input_can_change_its_rank(shape):
    data = to_bytes(one_operator("FULLY_CONNECTED", [floats(1, 4), weights(5, 4)], floats(1, 5)))
    x, seen = random_array(shape, np.float32), []
    for interpreter in both(data):
        interpreter.resize_tensor_input(0, shape)
        interpreter.resize_tensor_input(interpreter.get_output_details()[0]["index"], [3, 5])
        before = interpreter.get_output_details()
        interpreter.allocate_tensors()
        details = before, interpreter.get_input_details(), interpreter.get_output_details()
        seen.append((details, run(interpreter, x)))
    np.testing.assert_equal(seen[0][0], seen[1][0])
    assert_close(seen[0][1], seen[1][1])


def test_a_state_can_be_resized_with_the_batch():
    x, results = random_array((2, 3, 2), np.float32), []
    for interpreter in both(lstm()):
        interpreter.resize_tensor_input(0, x.shape)
        for details in interpreter.get_tensor_details():
            if details["name"].startswith("state"):
                interpreter.resize_tensor_input(details["index"], [2, 4])
        interpreter.allocate_tensors()
        results.append([run(interpreter, x), run(interpreter, x)])
    assert_close(*results)


def test_signatures_share_resource_variables_which_a_reset_leaves_alone():
    store, recall = Graph("store", {}), Graph("recall", {})
    x = operand(store, floats(None))
    add_operator(store, "ASSIGN_VARIABLE", [resource(store, "kept"), x], [])
    store.set_outputs(add_operator(store, "NEG", [x], [floats(None)]))
    (kept,) = add_operator(recall, "READ_VARIABLE", [resource(recall, "kept")], [floats()])
    recall.set_outputs(add_operator(recall, "MUL", [kept, floats(1)], [floats(None)]))
    add_operator(store, "CALL_ONCE", [], [], init_subgraph=recall)

    def make_signatures(model):
        model.subgraphs[0].operators.pop()
        model.signatureDefs = [
            schema.SignatureDefT(
                [schema.TensorMapT("x", graph.inputs[0])],
                [schema.TensorMapT("y", graph.outputs[0])],
                graph.name,
                index,
            )
            for index, graph in enumerate(model.subgraphs)
        ]

    results = []
    for interpreter in both(edited(with_resources(store), make_signatures)):
        results.append([])
        for x in ([1, 2], [3, 4]):
            interpreter.get_signature_runner("store")(x=np.float32(x))
            interpreter.reset_all_variables()
            results[-1].append(interpreter.get_signature_runner("recall")(x=np.float32([2]))["y"])
    assert_close(*results)


@pytest.mark.parametrize("kind", [OSError, ValueError])
def test_a_missing_delegate_raises_what_callers_catch(kind):
    with pytest.raises(kind, match="libedgetpu"):
        litert.load_delegate("libedgetpu.so.1")
