import numpy as np
import pytest

from bevel import BevelError
from tests.backends.cpu.kernels.support import by_onnxruntime, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target


@each_target
def test_the_centres_of_pixels_give_those_pixels(target):
    rows, columns = np.array([[0, 3, 1]]), np.array([[7, 2, 0]])
    grid = (np.stack([(columns + 0.5) / 4, (rows + 0.5) / 2], -1) - 1).astype("float32")[None]
    for size in SIZES:
        x = sample((1, size, 4, 8))
        assert_close(run(target, "y = GridSample(x, g)", x=x, g=grid), x[:, :, rows, columns], 0)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_modes(mode, padding, aligned):
    options = f'mode="{mode}", padding_mode="{padding}", align_corners={aligned}'
    body, feeds = f"y = GridSample<{options}>(x, g)", {"x": sample((2, 3, 5, 6))}
    feeds["g"] = sample((2, 7, 9, 2)) * 2
    assert_close(run(None, body, **feeds), by_onnxruntime(body, **feeds), 1e-5)


def test_wild_grids_stay_inside_the_image():
    x, grid = sample((1, 2, 3, 3)), np.float32([np.nan, np.inf, -1e30, 0]).reshape(1, 1, 2, 2)
    assert not run(None, "y = GridSample(x, g)", x=x, g=grid)[..., 1].any()
    for image, grids in [(x[:, :, :0], grid), (x, grid.repeat(2, 0))]:
        with pytest.raises(BevelError, match="node 0"):
            run(None, "y = GridSample(x, g)", x=image, g=grids)
