import cProfile
import pstats
import sys

import onnx
import pytest

from benchmarks import toolkit


def test_the_work_on_a_chain_grows_linearly_and_nothing_recurses(tmp_path):
    def calls(length):
        toolkit.write_chain(tmp_path / "chain.onnx", length)
        with cProfile.Profile() as profile:
            toolkit.cut_all_but_the_ends(tmp_path / "chain.onnx", tmp_path / "part.onnx")
        assert len(onnx.load(tmp_path / "part.onnx").graph.node) == length - 2
        return pstats.Stats(profile).total_calls

    calls(10)
    assert calls(2 * sys.getrecursionlimit()) < 4.1 * calls(sys.getrecursionlimit() // 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_layer_is_cut_from_3_gb_without_reading_the_rest(tmp_path):
    whole, part = tmp_path / "whole.onnx", tmp_path / "part.onnx"
    toolkit.write_layers(whole, count=48, width=4096)
    assert toolkit.peak_bytes_of_command("select", whole, part, "--by_id", "20") < 500e6
    assert [tuple(w.dims) for w in onnx.load(part).graph.initializer] == [(4096, 4096)]
    for file in tmp_path.iterdir():
        file.unlink()
