import numpy as np

from bevel.graph import Graph, Origin
from bevel.passes.rewrite import Op, Pattern, apply, rewrite

X = Pattern()
GATE = Op("Sigmoid", X)


@rewrite(X * GATE)
def swish(match):
    return match.add("Swish", match[X], version=24)


def gated(swapped=False):
    graph = Graph()
    x = graph.add_input("x", np.float32, ["n"])
    gate = graph.add("Sigmoid", x, outputs=["gate"])
    product = graph.add("Mul", *(x, gate.output)[:: -1 if swapped else 1], outputs=["y"])
    for index, node in enumerate((gate, product)):
        node.origins = (Origin(index, "", node.op),)
    graph.add_output(product.output)
    return graph


def ops(graph):
    return [node.op for node in graph]


def test_commutative_operands_match_in_either_order():
    for graph in (gated(), gated(swapped=True)):
        assert apply(graph, [swish]) == 1
        assert ops(graph) == ["Swish"]


def test_the_result_keeps_its_name_and_gains_every_origin():
    graph = gated()
    y = graph.outputs[0]
    apply(graph, [swish])
    assert graph.outputs == [y] and y.name == "y"
    assert [origin.op for origin in y.producer.origins] == ["Sigmoid", "Mul"]


def test_a_pattern_that_appears_twice_is_one_value():
    graph = gated()
    other = graph.add_input("other", np.float32, ["n"])
    graph.set_input(graph.outputs[0].producer, 0, other)
    assert apply(graph, [swish]) == 0


def test_an_inner_value_that_is_an_output_is_never_removed():
    graph = gated()
    graph.add_output(graph.values["gate"])
    assert apply(graph, [swish]) == 0
    assert apply(graph, [rewrite(X * GATE, shared=True)(swish.build)]) == 1
    assert sorted(ops(graph)) == ["Sigmoid", "Swish"]


def test_declining_or_a_veto_undoes_what_was_added():
    @rewrite(X * GATE)
    def hesitant(match):
        match.add("Add", match.add("Relu", match[X]), 1)
        return "it had second thoughts"

    graph = gated()
    assert apply(graph, [hesitant]) == apply(graph, [swish], accept=lambda match: False) == 0
    assert ops(graph) == ["Sigmoid", "Mul"]
    assert set(graph.values) == {"x", "gate", "y"}


def test_a_replacement_of_another_rank_is_refused():
    graph = gated()
    assert apply(graph, [rewrite(X * GATE)(lambda m: m.add("Unsqueeze", m[X], [0]))]) == 0


def test_a_change_that_lets_a_neighbour_match_is_followed_up_without_a_second_walk():
    visits = []

    @rewrite(Op("Neg", Op("Neg", X)))
    def cancel(match):
        visits.append(match.node)
        return match[X]

    graph = Graph()
    value = graph.add_input("x", np.float32, [2])
    for _ in range(3001):
        value = graph.add("Neg", value).output
    graph.add_output(value)
    apply(graph, [cancel])
    assert ops(graph) == ["Neg"]
    assert len(visits) == 1500


def test_the_reason_for_declining_is_logged(caplog):
    @rewrite(X * GATE)
    def fussy(match):
        return "it is Tuesday"

    graph = gated()
    with caplog.at_level("DEBUG", "bevel.rewrite"):
        assert apply(graph, [fussy]) == 0
    assert caplog.messages == [f"fussy declines {graph.outputs[0].producer}: it is Tuesday"]
