"""TopK, Unique and NonMaxSuppression at the sizes where their sorting changes method."""

import numpy as np
import pytest

from tests.backends.cpu.kernels.support import by_onnxruntime, ints, run, sample
from tests.support.guarded import TARGETS, each_target

BEST = next(iter(TARGETS.values()))


def awkward_rows(count, dtype):
    """Scattered, rising, falling, mostly tied, periodic, and with the extremes of the type."""
    plain = sample((count,), dtype)
    if plain.dtype.kind == "f":
        specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1e-42], dtype)
    else:
        specials = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    mixed = np.where(np.arange(count) % 3, plain, np.resize(specials, count))
    tied = np.where(np.arange(count) % 97 == 96, plain, plain[0])
    periodic = np.resize(plain[:16], count)
    return np.stack([plain, np.sort(plain), np.sort(plain)[::-1], tied, periodic, mixed])


@pytest.mark.parametrize(
    ("target", "dtype", "largest"),
    [
        *((target, "float32", 1) for target in TARGETS.values()),
        *((BEST, *case) for case in [("float64", 0), ("uint64", 1), ("int8", 0)]),
    ],
)
def test_top_k_is_a_stable_sort(target, dtype, largest):
    for count, kept in [(1, 1), (40, 3), (96, 96), (193, 193), (3001, 1), (3001, 150), (999, 600)]:
        x = awkward_rows(count, dtype)
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        expected = np.argsort(-ranks if largest else ranks, axis=1, kind="stable")[:, :kept]
        body = f"k = Shape(like) y, i = TopK<largest={largest}>(x, k)"
        values, indices = run(target, body, outputs="y, i", x=x, like=np.zeros(kept, "f4"))
        np.testing.assert_array_equal(indices, expected)
        assert values.tobytes() == np.take_along_axis(x, expected, 1).tobytes()


@pytest.mark.parametrize(
    ("attributes", "dtype"),
    [
        ("sorted=1", "int64"),
        ("sorted=0", "float32"),
        ("axis=1", "int8"),
        ("axis=-2, sorted=0", "f4"),
    ],
)
def test_unique(attributes, dtype):
    body, outputs = f"y, i, j, n = Unique<{attributes}>(x)", "y, i, j, n"
    for shape in [(1, 1, 1), (2, 9, 1), (2, 700, 2)]:
        x = (sample(shape) * 1.5).round().astype(dtype)
        expected = by_onnxruntime(body, outputs=outputs, x=x)
        for pair in zip(run(BEST, body, outputs=outputs, x=x), expected, strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


def test_unique_takes_all_nans_as_one_and_nothing_as_nothing():
    body, outputs = "y, i, j, n = Unique<sorted=1>(x)", "y, i, j, n"
    for x in (np.float32([np.nan, 0, -np.nan, -0.0, -1]), np.float32([])):
        expected = np.unique(x, True, True, True)
        for pair in zip(run(BEST, body, outputs=outputs, x=x), expected, strict=True):
            np.testing.assert_array_equal(*pair)


@each_target
def test_suppression_sorts_more_candidates_when_the_best_run_out(target):
    random = np.random.default_rng(0)
    body = "y = NonMaxSuppression<center_point_box=1>(boxes, scores, most, overlap, floor)"
    feeds = {
        "boxes": random.uniform(20, 60, (2, 1500, 4)).astype("f4"),
        "scores": random.integers(0, 400, (2, 2, 1500)).astype("f4"),
        "overlap": np.float32([0.3]),
    }
    for most, floor in [(3, -1), (12, -1), (2**62, 100), (50, 390), (0, 0)]:
        feeds.update(most=np.int64([most]), floor=np.float32([floor]))
        expected = by_onnxruntime(body, **{**feeds, "most": np.int64([min(most, 1500)])})
        np.testing.assert_array_equal(run(target, body, **feeds), expected)


@pytest.mark.parametrize(
    ("target", "dtype", "largest"),
    [
        *((target, "float32", 1) for target in TARGETS.values()),
        *((BEST, *case) for case in [("float64", 0), ("uint64", 1), ("int8", 0)]),
    ],
)
@pytest.mark.parametrize(("count", "kept", "axis"), [(1, 1, 1), (7, 3, 1), (41, 1, 1), (41, 4, 0)])
def test_the_best_few_of_many_rows(target, dtype, largest, count, kept, axis):
    x = np.tile(awkward_rows(count, dtype), (51, 1))
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    expected = np.argsort(-ranks if largest else ranks, axis=1, kind="stable")[:, :kept]
    body = ints("k", [kept]) + f"y, i = TopK<largest={largest}, axis={axis}>(x, k)"
    results = run(target, body, outputs="y, i", fixed=True, x=x.swapaxes(1, axis).copy())
    values, indices = (result.swapaxes(1, axis) for result in results)
    np.testing.assert_array_equal(indices, expected)
    assert values.tobytes() == np.take_along_axis(x, expected, 1).tobytes()
