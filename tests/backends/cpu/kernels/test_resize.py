import numpy as np
import pytest

from tests.backends.cpu.kernels.support import LAYOUTS, by_onnxruntime, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
FILTERS = [
    *(
        f'nearest_mode="{way}"'
        for way in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    ),
    'mode="linear"',
    'mode="cubic"',
]


@each_target
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_doubling(target, layout, mode):
    def doubled(x, axis):
        count = x.shape[axis]
        source = np.clip(np.arange(2 * count) / 2 - 0.25, 0, count - 1)
        matrix = np.maximum(1 - np.abs(source - np.arange(count)[:, None]), 0)
        matrix = matrix.round() if mode == "nearest" else matrix
        return np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis).astype("float32")

    body = f's = Constant<value=float[4] {{1, 1, 2, 2}}>() y = Resize<mode="{mode}">(x, "", s)'
    for size in SIZES:
        x = sample((2, size, 3, size or 1))
        assert_close(run(target, body, layout=layout, x=x), doubled(doubled(x, 2), 3), 1e-6)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("kind", FILTERS)
def test_coordinates_for_sizes_and_scales_given_at_run_time(mapping, kind):
    call = f'y = Resize<{kind}, coordinate_transformation_mode="{mapping}">'
    x = sample((1, 2, 14, 20))
    for sizes in [(28, 6), (7, 33), (1, 20), (20, 14), (14, 20)]:
        body, feeds = call + '(x, "", "", n)', {"x": x, "n": np.array([1, 2, *sizes])}
        assert_close(run(None, body, **feeds), by_onnxruntime(body, **feeds), 1e-5)
    for scales in [(1.5, 0.6), (0.3, 1.02), (3, 1)]:
        body, feeds = call + '(x, "", s)', {"x": x, "s": np.array([1, 1, *scales], "float32")}
        assert_close(run(None, body, **feeds), by_onnxruntime(body, **feeds), 1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(layout, mode):
    body = f'y = Resize<mode="{mode}", antialias=1, exclude_outside=1>(x, "", "", n)'
    for sizes in [(5, 7), (40, 3)]:
        feeds = {"x": sample((1, 3, 17, 33)), "n": np.array([1, 3, *sizes])}
        assert_close(run(None, body, layout=layout, **feeds), by_onnxruntime(body, **feeds), 1e-5)
