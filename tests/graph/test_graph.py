import numpy as np
import onnx
import pytest

import bevel
from bevel import BevelError, Graph, Model, Quantization
from bevel.formats.onnx import write_model
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

X = random_floats(2, 4)


def chain(*ops):
    graph = Graph()
    value = graph.add_input("x", "float32", ["batch", 4])
    for index, op in enumerate(ops):
        value = graph.add(op, value, name=op, outputs=[f"t{index}"]).output
    graph.add_output(value)
    return graph


def run(graph, **feeds):
    proto = write_model(Model(graph))
    onnx.checker.check_model(proto, full_check=True)
    return run_onnxruntime(proto, feeds or {"x": X})


def state(graph):
    uses = {name: (list(value.uses), value.type) for name, value in graph.values.items()}
    ports = graph.inputs, graph.outputs, graph.input_ids, graph.output_ids
    return str(graph), uses, [list(side) for side in ports], dict(graph.opsets)


def test_a_model_built_from_nothing_runs():
    graph, weights = Graph(), random_floats(4, 6)
    product = graph.add("MatMul", graph.add_input("x", np.float32, ["batch", 4]), weights)
    scaled = graph.add("Mul", product.output, 0.5).output
    halves = graph.add("Split", scaled, axis=1, num_outputs=2, outputs=["left", "right"])
    graph.add_output(halves.outputs[1])
    graph.add_output(graph.add("Cast", halves.output, to=np.float64, outputs=["wide"]).output)
    expected = X @ weights / 2
    assert str(graph.values["right"].type) == "float32[batch, 3]"
    assert_close(run(graph), {"right": expected[:, 3:], "wide": expected[:, :3].astype("f8")})


def test_binding_ids_are_unique_and_keep_their_order():
    graph = Graph()
    a = graph.add_input("a", "float32", [1], binding_id=7)
    b = graph.add_input("b", "float32", [1], binding_id=2)
    graph.add_input("c", "float32", [1])
    graph.add_output(a, binding_id=7)
    with pytest.raises(BevelError, match="input with binding id 2"):
        graph.add_input("d", "float32", [1], binding_id=2)
    with pytest.raises(BevelError, match="output with binding id 7"):
        graph.add_output(b, binding_id=7)
    graph.remove_input(b)
    assert (list(graph.values), graph.copy().input_ids) == (["a", "c"], [7, 8])


def test_inserting_before_one_reader_leaves_the_others():
    graph = chain("Abs", "Neg")
    graph.add_output(graph.add("Sqrt", graph.values["t0"], outputs=["root"]).output)
    graph.insert_before(graph.node("Neg"), 0, "Add", 1.0)
    assert_close(run(graph), {"t1": -(abs(X) + 1), "root": np.sqrt(abs(X))})


def test_inserting_after_an_output_keeps_its_name():
    graph = chain("Abs", "Neg")
    graph.insert_after(graph.outputs[0], "Exp")
    graph.insert_after(graph.inputs[0], "Mul", 3.0)
    assert [node.op for node in graph] == ["Mul", "Abs", "Neg", "Exp"]
    assert_close(run(graph), {"t1": np.exp(-abs(3 * X))})


def test_an_edit_that_changes_types_is_saved_with_the_new_ones(tmp_path):
    text = "g (float[2,4] x) => (float[2,4] y) <float[2,4] t> { t = Abs(x) y = Neg(t) }"
    model = bevel.load(onnx_bytes(text))
    model.graph.insert_after(model.graph.inputs[0], "Cast", to=np.float64)
    model.save(tmp_path / "m.onnx")
    assert_close(run_onnxruntime(tmp_path / "m.onnx", {"x": X}), {"y": -abs(X).astype("f8")})


def test_erasing_a_cast_from_a_loaded_model_changes_the_saved_output(tmp_path):
    text = "g (float[2,4] x) => (double[2,4] y) { a = Abs(x) t = Cast<to = 11>(a) y = Neg(t) }"
    model = bevel.load(onnx_bytes(text))
    model.graph.erase(model.graph.node("t"), bypass=True)
    model.save(tmp_path / "m.onnx")
    assert_close(run_onnxruntime(tmp_path / "m.onnx", {"x": X}), {"y": -abs(X)})


@pytest.mark.parametrize(("op", "expected"), [("Abs", -X), ("Neg", abs(X))])
def test_a_bypassed_node_passes_its_input_on(op, expected):
    graph = chain("Abs", "Neg")
    graph.erase(graph.node(op), bypass=True)
    assert len(graph) == 1
    assert_close(run(graph), {"t1": expected})


def test_dead_nodes_and_their_weights_are_dropped():
    graph = chain("Abs")
    graph.add("Neg", graph.add("Add", graph.inputs[0], np.ones(4, "f")).output)
    graph.drop_dead()
    assert list(graph.values) == ["x", "t0"]


def test_a_copy_is_edited_apart_from_its_original():
    graph = chain("Abs", "Neg")
    before, twin = state(graph), graph.copy()
    twin.erase(twin.node("Abs"), bypass=True)
    assert state(graph) == before
    assert_close(run(twin), {"t1": -X})


def test_iteration_is_safe_while_editing():
    graph, seen = chain("Abs", "Neg", "Exp"), []
    for node in graph:
        seen.append(node.op)
        if node.op == "Abs":
            graph.erase(graph.node("Neg"), bypass=True)
            graph.insert_after(node.output, "Sqrt")
    assert (seen, [node.op for node in graph]) == (["Abs", "Exp"], ["Abs", "Sqrt", "Exp"])


def test_sorting_keeps_the_order_of_independent_nodes():
    graph = Graph()
    x = graph.add_input("x", "float32", [1])
    nodes = [graph.add(op, x) for op in ("Neg", "Abs", "Exp")]
    graph.insert_before(nodes[1], 0, "Sin")
    assert [node.op for node in graph] == ["Neg", "Sin", "Abs", "Exp"]


def test_a_cycle_is_reported_by_its_nodes():
    graph = chain("Abs", "Neg", "Exp", "Sin")
    graph.replace_uses(graph.values["t0"], graph.values["t2"])
    with pytest.raises(BevelError, match="cycle") as error:
        graph.verify()
    assert [op for op in ("Abs", "Neg", "Exp", "Sin") if op in str(error.value)] == ["Neg", "Exp"]


def test_inserting_and_erasing_never_sort(monkeypatch):
    graph = chain("Abs", "Neg")
    monkeypatch.setattr(Graph, "__iter__", None)
    monkeypatch.setattr("bevel.graph.graph.topological", None)
    graph.erase(graph.insert_after(graph.values["t0"], "Exp"), bypass=True)
    assert graph.values["t0"].readers == [graph.values["t1"].producer]


REFUSED = {
    "it takes 2 inputs, not 1": lambda g, x: g.add("Add", x),
    "it takes 1 output, not 2": lambda g, x: g.add("Abs", x, outputs=2),
    "one element type, not float32 and int64": lambda g, x: g.add("Add", x, np.int64(1)),
    "is float32, but at opset 23": lambda g, x: g.add("Not", x),
    "axis": lambda g, x: g.add("Softmax", x, axis=2),
    "no attribute 'axsi'; did you mean 'axis'": lambda g, x: g.add("Softmax", x, axsi=1),
    "'axis' must be INT, not STRING": lambda g, x: g.add("Softmax", x, axis="1"),
    "needs the attribute 'to'": lambda g, x: g.add("Cast", x),
    "needs input 0": lambda g, x: g.add("Add", None, x),
    "no operator 'Sigmiod'; did you mean 'Sigmoid'": lambda g, x: g.add("Sigmiod", x),
    "Gelu needs opset 20": lambda g, x: g.add("Gelu", x, version=13),
    "MatMul": lambda g, x: g.insert_after(x, "MatMul", np.ones((5, 2), "f")),
    "already has a value named 't0'": lambda g, x: g.add("Add", x, 1.0, outputs=["t0"]),
    "'x' is not in this graph": lambda g, x: g.add("Abs", chain().inputs[0]),
    "neither a value nor an array": lambda g, x: g.add("Abs", g),
    "still reads 't0'": lambda g, x: g.erase(g.node("Abs")),
    "the graph's caller still reads": lambda g, x: g.erase(g.node("Neg")),
    "still reads 'x'": lambda g, x: g.remove_input(x),
    "has no input 1": lambda g, x: g.insert_before(g.node("Abs"), 1, "Neg"),
    "already has a value named 'x'": lambda g, x: g.rename(g.outputs[0], "x"),
    "-2 is not a size": lambda g, x: g.add_input("y", "float32", [-2]),
    "no node 'Ngg'; did you mean 'Neg'": lambda g, x: g.node("Ngg"),
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_a_refused_edit_changes_nothing(complaint):
    graph = chain("Abs", "Neg")
    before = state(graph)
    with pytest.raises(BevelError, match=complaint):
        REFUSED[complaint](graph, graph.inputs[0])
    assert state(graph) == before


def test_a_node_added_to_a_loaded_graph_is_checked_against_inferred_types():
    graph = bevel.load(onnx_bytes("g (float[N, 4] x) => (float y) { t = Abs(x) y = Neg(t) }")).graph
    with pytest.raises(BevelError, match="axis"):
        graph.insert_after(graph.values["t"], "Softmax", axis=2)


def test_a_refused_node_leaves_no_belief_about_sizes():
    graph = Graph()
    a = graph.add_input("a", "float32", ["n", 2, 3])
    with pytest.raises(BevelError):
        graph.add("Concat", a, np.ones((5, 2, 4), "f"), axis=1)
    assert str(graph.add("Add", a, np.ones((1, 2, 3), "f")).output.type) == "float32[n, 2, 3]"


@pytest.mark.parametrize(
    ("dtype", "quantization", "complaint"),
    [
        ("float32", Quantization((1.0,), (0,)), "only integers"),
        ("int8", Quantization((0.0,), (0,)), "positive"),
        ("int8", Quantization((1.0,), (200,)), "outside the range of int8"),
        ("int8", Quantization((1.0, 2.0), (0, 0)), "need an axis"),
        ("int8", Quantization((1.0, 2.0), (0, 0), axis=1), "axis of size 4"),
    ],
)
def test_impossible_quantization_is_refused(dtype, quantization, complaint):
    with pytest.raises(BevelError, match=complaint):
        Graph().add_input("x", dtype, [2, 4], quantization=quantization)


def test_joining_differently_quantized_values_is_refused():
    graph = Graph()
    a = graph.add_input("a", "int8", [2], quantization=Quantization((0.5,), (0,)))
    b = graph.add_input("b", "int8", [2], quantization=Quantization((0.25,), (0,)))
    with pytest.raises(BevelError, match="quantiz"):
        graph.add("Concat", a, b, axis=0)


def test_verify_and_infer_find_what_an_edit_broke_downstream():
    graph = chain("Abs", "Sqrt")
    graph.verify()
    graph.insert_after(graph.inputs[0], "Cast", to=np.int32)
    types = [value.type for value in graph.values.values()]
    for check in (graph.verify, graph.infer):
        with pytest.raises(BevelError, match=r"Sqrt.*int32"):
            check()
    assert [value.type for value in graph.values.values()] == types


@pytest.mark.parametrize("taken", [True, False])
def test_branches_capture_outer_values(taken):
    graph = chain("Abs")
    x, magnitude = graph.inputs[0], graph.outputs[0]
    first, second = Graph(), Graph()
    first.add_output(first.add("Add", first.capture(x), first.capture(magnitude)).output)
    second.add_output(second.capture(magnitude))
    condition = graph.add_input("c", bool, [])
    node = graph.add("If", condition, then_branch=first, else_branch=second, outputs=["y"])
    graph.add_output(node.output)
    graph.add_output(graph.add("Neg", x, outputs=[first.outputs[0].name]).output)
    graph.verify()
    assert str(node.output.type) == "float32[batch, 4]"
    assert node.captures == [x, magnitude]
    assert_close(run(graph, x=X, c=np.array(taken))["y"], abs(X) + X * taken)
