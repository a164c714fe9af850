"""Inference, shape fusion and the optimizer on random programs, against NumPy and ONNX Runtime."""

import onnx
import pytest

import bevel
from bevel.dims import Expr, substitute
from bevel.formats.onnx import write_model
from bevel.passes.infer import infer
from bevel.tools.census import census
from tests.passes.programs import ShapeProgram, TensorProgram
from tests.support import assert_close, onnxruntime_session, run_onnxruntime

BATCHES = [range(start, start + 20) for start in range(0, 60, 20)]


def optimized_session(proto):
    model = bevel.load(proto.SerializeToString())
    result = bevel.optimize(model)
    assert census(result.graph).nodes <= census(model.graph).nodes
    written = write_model(result)
    onnx.checker.check_model(written)
    return onnxruntime_session(written)


def valid_runs(program):
    """The feeds that ONNX Runtime accepts, each with its outputs."""
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    refusals = errors.Fail, errors.InvalidArgument, errors.RuntimeException
    try:
        session = onnxruntime_session(program.proto)
    except refusals:
        return
    for feed in program.feeds:
        try:
            yield feed, run_onnxruntime(session, feed)
        except refusals:
            continue


@pytest.mark.parametrize("seeds", BATCHES)
def test_fused_shape_arithmetic_gives_what_numpy_does(seeds):
    for program in map(ShapeProgram, seeds):
        session = bevel.Session(program.proto.SerializeToString(), backends=["cpu"])
        for feed, expected in zip(program.feeds, program.expected, strict=True):
            assert_close(session.run(feed), expected)


@pytest.mark.parametrize("seeds", BATCHES)
def test_rewritten_shape_arithmetic_gives_what_numpy_does(seeds):
    for program in map(ShapeProgram, seeds):
        session = optimized_session(program.proto)
        for feed, expected in zip(program.feeds, program.expected, strict=True):
            assert_close(run_onnxruntime(session, feed), expected)


def test_a_session_runs_tensor_programs_as_onnx_runtime_does():
    for program in map(TensorProgram, range(20)):
        if runs := list(valid_runs(program)):
            session = bevel.Session(program.proto.SerializeToString(), backends=["reference"])
        for feed, expected in runs:
            assert_close(session.run(feed), expected, tolerance=0)


@pytest.mark.parametrize("seeds", BATCHES)
def test_inferred_and_optimized_tensor_programs_agree_with_onnx_runtime(seeds):
    compared = 0
    for program in map(TensorProgram, seeds):
        if runs := list(valid_runs(program)):
            session = optimized_session(program.proto)
            graph = bevel.load(program.proto.SerializeToString()).graph
            infer(graph)
        for feed, expected in runs:
            assert_close(run_onnxruntime(session, feed), expected, tolerance=0)
            sizes = dict(zip("nm_kl", (*feed["x"].shape, *feed["y"].shape), strict=True))
            for value in graph.outputs:
                found = [substitute(dim, sizes) for dim in value.type.shape or ()]
                pairs = zip(found, expected[value.name].shape, strict=bool(found))
                assert all(isinstance(dim, Expr) or dim == size for dim, size in pairs)
            compared += 1
    assert compared > 2 * len(seeds)
