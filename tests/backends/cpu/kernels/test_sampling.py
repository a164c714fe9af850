"""Col2Im, RoiAlign and DeformConv."""

import numpy as np
import pytest

import bevel
from tests.backends.cpu.kernels.support import LAYOUTS, by_onnxruntime, ints, model_of, run, sample
from tests.support import assert_close
from tests.support.guarded import each_target


def check_col2im(target, image, block, strides, dilation, pads):
    dilations, ends = [dilation] * len(image), np.reshape(pads, (2, -1)).sum(axis=0)
    counts = (image + ends - np.subtract(block, 1) * dilation - 1) // strides + 1
    body = f"""{ints("image", image)} {ints("block", block)}
        y = Col2Im<strides={strides}, dilations={dilations}, pads={pads}>(x, image, block)"""
    x = sample((2, 3 * np.prod(block), counts.prod()))
    assert_close(run(target, body, x=x), by_onnxruntime(body, x=x), 1e-6)


@each_target
def test_col2im_spreads_vectors(target):
    check_col2im(target, [5, 64], [2, 2], [1, 2], 1, [0, 0, 0, 0])
    check_col2im(target, [2, 37], [1, 5], [1, 3], 1, [0, 2, 0, 0])


@pytest.mark.parametrize(
    "case",
    [
        ([9, 35], [3, 3], [1, 1], 2, [1, 4, 2, 0]),
        ([7, 50], [2, 7], [3, 3], 1, [3, 3, 3, 3]),
        ([100], [40], [6], 1, [5, 0]),
        ([6, 22], [3, 2], [3, 2], 1, [0, 0, 0, 0]),
        ([7, 23], [3, 2], [3, 2], 1, [0, 0, 0, 0]),
        ([6, 8], [3, 4], [3, 4], 1, [0, 0, 1, 2]),
        ([3, 4, 31], [2, 1, 2], [1, 2, 7], 1, [0, 1, 9, 1, 0, 0]),
    ],
)
def test_col2im_in_any_rank(case):
    check_col2im(None, *case)


def test_col2im_refuses_columns_that_do_not_fill_the_image():
    body = f"{ints('image', [4, 4])} {ints('block', [2, 2])} y = Col2Im(x, image, block)"
    with pytest.raises(bevel.BevelError, match=r"Col2Im.*does not hold"):
        run(None, body, x=sample((1, 4, 8)))


def regions(channels):
    boxes = [[1, 2, 9.5, 7], [-6, -3, 4, 30], [5, 5, 5, 5], [40, 40, 50, 50], [0, 0, 11, 9]]
    return {"x": sample((2, channels, 10, 12)), "r": np.float32(boxes), "i": np.arange(5) % 2}


@pytest.mark.parametrize(
    "attributes, channels, opset",
    [
        ("sampling_ratio=2", 3, 16),
        ("spatial_scale=0.75", 70, 16),
        ('mode="max", sampling_ratio=1', 6, 16),
        ('mode="max"', 17, 10),
    ],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_roi_align(attributes, channels, opset, layout):
    body = f"y = RoiAlign<output_height=2, output_width=3, {attributes}>(x, r, i)"
    actual = run(None, body, opset=opset, fixed=True, layout=layout, **regions(channels))
    assert_close(actual, by_onnxruntime(body, opset=opset, **regions(channels)), 1e-5)


@each_target
def test_a_few_regions_of_a_large_image(target):
    body, feeds = "y = RoiAlign<sampling_ratio=1>(x, r, i)", regions(19)
    assert_close(run(target, body, fixed=True, **feeds), by_onnxruntime(body, **feeds), 1e-5)


def test_roi_align_refuses_a_missing_image_and_a_vast_region():
    for changes in ({"i": np.arange(5)}, {"r": regions(1)["r"] * 1e20}):
        with pytest.raises(bevel.BevelError, match=r"RoiAlign.*region \d has a batch index"):
            run(None, "y = RoiAlign(x, r, i)", **regions(1) | changes)


def deformed(channels, group, offset_group):
    body = f"""y = DeformConv<group={group}, offset_group={offset_group}, strides=[2, 1],
        dilations=[1, 2], pads=[1, 0, 2, 3]>(x, w, offsets, b, mask)"""
    feeds = {"x": sample((2, channels, 7, 8)), "w": sample((6, channels // group, 3, 2))}
    feeds |= {"offsets": 3 * sample((2, 12 * offset_group, 4, 9)), "b": sample((6,))}
    feeds["offsets"][0, :, 0, 0] = 1e12
    return body, feeds | {"mask": sample((2, 6 * offset_group, 4, 9))}


@each_target
def test_deform_conv(target):
    body, feeds = deformed(38, 1, 2)
    assert_close(run(target, body, fixed=True, **feeds), by_onnxruntime(body, **feeds), 1e-5)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_deform_conv_in_groups_and_of_open_sizes(backend):
    body, feeds = deformed(6, 3, 2)
    inputs = [(n, x.dtype, [f"{n}{a}" for a in range(x.ndim)]) for n, x in feeds.items()]
    session = bevel.Session(model_of(body, inputs).SerializeToString(), backends=[backend])
    assert_close(session.run(feeds)["y"], by_onnxruntime(body, **feeds), 1e-5)


@pytest.mark.parametrize("image", [(9,), (3, 4, 5)])
def test_whole_offsets_shift_a_convolution_of_any_rank(image):
    rank, x = len(image), sample((1, 4, *image))
    w, offsets = sample((5, 4, *[2] * rank)), np.zeros((1, rank * 2**rank, *np.subtract(image, 1)))
    offsets[:, ::rank] = -1
    shifted = np.insert(x, 0, 0, axis=2)[:, :, :-1]
    y = run(None, "y = DeformConv(x, w, o)", fixed=True, x=x, w=w, o=offsets.astype("f"))
    assert_close(y, by_onnxruntime("y = Conv(x, w)", x=shifted, w=w), 1e-5)
