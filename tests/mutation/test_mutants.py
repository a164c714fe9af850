"""A few of the long run's mutants. Only a result or a `BevelError` may come of one."""

import pytest

from tests.mutation.trial import KINDS, LIMITS, opened, seeds, try_mutant
from tests.support import assert_close, run_onnxruntime


def test_the_seeds_are_valid_models():
    onnx_files, flatbuffers = seeds()
    for data in onnx_files.values():
        session, feeds = opened(data)
        assert_close(session.run(feeds), run_onnxruntime(data, feeds))
    for data in flatbuffers.values():
        session, feeds = opened(data)
        assert session.run(feeds)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mutant_gives_a_result_or_a_refusal(kind, monkeypatch):
    for variable, value in LIMITS.items():
        monkeypatch.setenv(variable, value)
    outcomes = {try_mutant(number) for number in range(KINDS.index(kind), 600, len(KINDS))}
    assert {"ran", "run"} <= outcomes


@pytest.mark.parametrize("number", [38199, 49179, 78396])
def test_a_tflite_constant_of_an_impossible_shape_is_refused(number):
    assert try_mutant(number) == "load"


@pytest.mark.parametrize(
    "number", [949, 6037, 6172, 7159, 10537, 10717, 13534, 14185, 15895, 18349]
)
def test_a_malformed_node_or_a_vast_input_upsets_no_pass(number):
    assert try_mutant(number) != "ran"


def test_an_error_in_a_pass_is_a_fault_though_it_reaches_the_user_as_a_refusal(monkeypatch):
    monkeypatch.setattr("bevel.backends.cpu.backend.fuse", lambda graph: {}["a bug"])
    with pytest.raises(KeyError, match="a bug"):
        for number in range(1, 600, len(KINDS)):
            try_mutant(number)
