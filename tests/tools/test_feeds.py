import numpy as np
import onnx
import pytest

import bevel
from bevel.tools.feeds import feed_sources, load_feeds, make_feeds, save_arrays
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime


def feeds_for(text, *, weights=None, **choices):
    """Also checks that ONNX Runtime accepts them."""
    data = onnx_bytes(text, **(weights or {}))
    feeds = make_feeds(bevel.load(data), **choices)
    run_onnxruntime(data, feeds)
    return feeds


def test_token_ids_cover_the_table_that_they_index():
    text = """g (int64[B, S] ids) => (float[B, S, 1, 2] y) <int64[1] last = {-1}> {
        column = Unsqueeze(ids, last)
        y = Gather(table, column)
    }"""
    feeds = feeds_for(text, weights={"table": random_floats(5, 2)}, shapes={"ids": (4, 50)})
    assert set(feeds["ids"].flat) == {0, 1, 2, 3, 4}


def test_a_setting_takes_the_constant_that_it_is_tested_against_even_in_a_branch():
    text = """g (bool flag, int32 rate) => (bool y) {
        y = If(flag) <
            then_branch = t () => (bool a) {
                wanted = Constant<value = int64 {44100}>()
                wide = Cast<to = 7>(rate)
                a = Equal(wanted, wide)
            },
            else_branch = e () => (bool b) { b = Identity(flag) }>
    }"""
    assert feeds_for(text)["rate"] == 44100


def test_masks_are_ones_and_lengths_measure_the_sequence():
    text = """g (float[B, T, 8] x, int64[B, T] attention_mask, int64[B] x_lengths)
        => (float[B, T, 8] y) { y = Relu(x) }"""
    feeds = feeds_for(text, shapes={"x": (3, 7, 8)})
    assert_close(feeds["attention_mask"], np.ones((3, 7), np.int64))
    assert feeds["x_lengths"].tolist() == [7, 7, 7]


def test_open_dims_take_the_sizes_that_the_operators_need():
    text = """g (float[B, C, T] x) => (float[B, 2, 150] y) {
        halved = Conv<strides = [2]>(x, w)
        y = Add(halved, positions)
    }"""
    weights = {"w": random_floats(2, 5, 2), "positions": random_floats(2, 150)}
    assert feeds_for(text, weights=weights)["x"].shape in [(1, 5, 300), (1, 5, 301)]


def test_unnamed_dims_that_meet_follow_the_given_array():
    text = "g (float[?, ?] a, float[?, ?] b) => (float[?, ?] y) { y = MatMul(a, b) }"
    given = {"a": random_floats(3, 11)}
    feeds = feeds_for(text, given=given)
    assert feeds["a"] is given["a"]
    assert feeds["b"].shape[0] == 11


def test_the_seed_decides_the_values_and_defaults_are_left_alone():
    text = "g (float[N, 3] x, float[3] b) => (float[N, 3] y) { y = Add(x, b) }"
    first, again, other = (
        feeds_for(text, weights={"b": random_floats(3)}, seed=seed, dims={"N": 5})
        for seed in (1, 1, 2)
    )
    assert {name: array.shape for name, array in first.items()} == {"x": (5, 3)}
    assert np.array_equal(first["x"], again["x"])
    assert not np.array_equal(first["x"], other["x"])


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [({"z": (1,)}, "no input 'z'; it has 'x'"), ({"x": (1 << 50,)}, "over the limit")],
)
def test_shapes_that_cannot_be_made_are_refused(shapes, complaint):
    with pytest.raises(bevel.BevelError, match=complaint):
        feeds_for("g (float[N] x) => (float[N] y) { y = Relu(x) }", shapes=shapes)


@pytest.mark.parametrize("name", ["minilm-int8", "silero", "silero5", "ocr-cls"])
def test_real_models_accept_made_up_feeds(name, real_model):
    path = real_model(name)
    outputs = run_onnxruntime(path, make_feeds(bevel.load(path)))
    assert all(np.isfinite(array).all() for array in outputs.values())


def test_saved_arrays_come_back_under_any_name(tmp_path):
    arrays = {"file": np.arange(3), "/layer.0/out:0": random_floats(2, 2), "none": None}
    save_arrays(tmp_path / "a.npz", arrays | {"words": np.array(["é"], object)})
    loaded = load_feeds(tmp_path / "a.npz", [])
    assert list(loaded) == ["file", "/layer.0/out:0", "words", "none/"]
    assert_close(loaded["/layer.0/out:0"], arrays["/layer.0/out:0"])
    assert loaded["words"].tolist() == ["é"]


def test_unnamed_arrays_take_the_inputs_names_in_order(tmp_path):
    (tmp_path / "set").mkdir()
    for index in range(11):
        tensor = onnx.numpy_helper.from_array(np.array(index))
        onnx.save_tensor(tensor, tmp_path / "set" / f"input_{index}.pb")
    np.savez(tmp_path / "pair.npz", 0, 1)
    assert feed_sources(tmp_path) == [tmp_path / "pair.npz", tmp_path / "set"]
    assert load_feeds(tmp_path / "pair.npz", "ab") == {"a": 0, "b": 1}
    assert load_feeds(tmp_path / "set", "abcdefghijk") == dict(
        zip("abcdefghijk", range(11), strict=True)
    )


@pytest.mark.parametrize("content", [b"", b"<html>", b"PK\x03\x04short", b"\x93NUMPY\x01\x00\xff"])
def test_a_damaged_file_is_named(content, tmp_path):
    (tmp_path / "x.npy").write_bytes(content)
    with pytest.raises(bevel.BevelError, match=r"cannot read '.*x\.npy'"):
        load_feeds(tmp_path / "x.npy", ["x"])


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(bevel.BevelError, match="pickle"):
        load_feeds(tmp_path / "x.npy", ["x"])


def test_a_mask_covers_the_cache_and_the_new_tokens():
    text = """g (int64[B, S] ids, int64[B, T] mask, float[B, 2, P, 4] past) => (y) {
        y = Neg(past)
    }"""
    assert feeds_for(text, shapes={"ids": (1, 3)}, dims={"P": 7})["mask"].shape == (1, 10)
