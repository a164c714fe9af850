"""Saving damages no other model, and leaves the old model or the new one whole."""

import os
import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest

import bevel
from bevel import BevelError
from bevel.files import atomic_write
from tests.support import onnx_bytes, onnx_model, random_floats, run_onnxruntime

OLD, NEW = random_floats(2, 20, 20)
TEXT = "g (float[20, 20] x) => (float[20, 20] y) {{ y = {}(x, w) }}"
ONES = {"x": np.ones((20, 20), np.float32)}


def model_of(weights, op="Add"):
    return bevel.load(onnx_bytes(TEXT.format(op), w=weights))


def gives(path, expected):
    return np.array_equal(run_onnxruntime(path, ONES)["y"], expected)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr("bevel.formats.onnx.storing.LARGEST_MESSAGE", 1000)


@pytest.mark.parametrize("location", ["w.bin", "w.onnx", "sub/w.bin"])
def test_a_model_is_not_saved_onto_its_own_data(location, tmp_path):
    (tmp_path / "sub").mkdir()
    proto = onnx_model(TEXT.format("Add"), w=OLD)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location=location)
    (tmp_path / "link.onnx").symlink_to(location)
    model = bevel.load(tmp_path / "m.onnx")
    for each in (model, bevel.optimize(model)):
        for name in (location, "link.onnx"):
            with pytest.raises(BevelError, match="own external data"):
                each.save(tmp_path / name)
    assert gives(tmp_path / "m.onnx", OLD + 1)


@pytest.mark.parametrize("location", ["w.bin", "w.onnx"])
@pytest.mark.parametrize("name", ["m.onnx", "m", "m.json", "m.textproto"])
def test_a_model_is_not_saved_onto_the_data_of_another(name, location, tmp_path):
    proto = onnx_model(TEXT.format("Add"), w=OLD)
    onnx.save(proto, tmp_path / name, save_as_external_data=True, location=location)
    with pytest.raises(BevelError, match=f"external data of '.*{name}'"):
        model_of(NEW).save(tmp_path / location)


@pytest.mark.parametrize("other", [shutil.copy, os.rename, os.link])
def test_data_that_another_file_uses_is_left_alone(other, tmp_path, large):
    path = tmp_path / "m.onnx"
    model_of(OLD).save(path)
    other(path, tmp_path / "backup")
    for _ in range(2):
        model_of(NEW).save(path)
    assert gives(path, NEW + 1) and gives(tmp_path / "backup", OLD + 1)
    assert len(names_in(tmp_path)) == 4


@pytest.mark.parametrize("has_links", [True, False])
def test_at_every_step_of_a_large_save_one_model_is_whole(has_links, tmp_path, large, monkeypatch):
    path, states, synced = tmp_path / "m.onnx", [], set()
    model_of(OLD).save(path)
    model = model_of(NEW, "Mul")

    def watched(call):
        def step(*arguments):
            if call.__name__ == "link" and not has_links:
                raise PermissionError
            assert call.__name__ != "replace" or os.stat(arguments[0]).st_ino in synced
            call(*arguments)
            states.append("old" if gives(path, OLD + 1) else "new" if gives(path, NEW) else "mixed")

        return step

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
        for name in ("replace", "link", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        model.save(path)
    assert states == ["old", *["new"] * (len(states) - 1)]
    assert len(names_in(tmp_path)) == 2 and (tmp_path / "m.onnx.data").exists() == has_links


def test_drafts_and_new_weights_are_as_private_as_the_target(tmp_path, large):
    path = tmp_path / "m.onnx"
    path.touch(0o600)
    with atomic_write(path) as draft:
        assert os.fstat(draft.fileno()).st_mode & 0o777 == 0o600
    for _ in range(2):
        model_of(OLD).save(path)
        assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 2


@pytest.mark.parametrize(
    ("folder", "mode", "complaint"),
    [("blobs", 0o644, "Hugging Face cache"), ("store", 0o444, "which is read-only")],
)
def test_a_link_to_a_shared_file_is_not_written_through(folder, mode, complaint, tmp_path):
    blob, link = tmp_path / folder / "111", tmp_path / "snapshots/m.onnx"
    for path in (blob, link):
        path.parent.mkdir()
    model_of(OLD).save(blob)
    blob.chmod(mode)
    link.symlink_to(blob)
    with pytest.raises(BevelError, match=complaint):
        model_of(NEW).save(link)
    assert gives(link, OLD + 1)


def test_the_suffix_of_onnx_runtimes_own_format_is_refused(tmp_path):
    with pytest.raises(BevelError, match=r"\.ort format"):
        model_of(OLD).save(tmp_path / "m.ort")
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "json"])
@pytest.mark.parametrize(
    "dtype",
    ["float32", "float64", "float16", "int8", "bool", "complex64", ml_dtypes.int4, "sparse"],
)
def test_text_keeps_every_weight_or_is_refused(dtype, suffix, tmp_path):
    weights = (random_floats(6) * 3).astype("float32" if dtype == "sparse" else dtype)
    proto = onnx_model("g () => (y) { y = Identity(w) }", w=weights)
    if dtype == "sparse":
        indices = onnx.numpy_helper.from_array(np.arange(6))
        sparse = onnx.helper.make_sparse_tensor(proto.graph.initializer.pop(), indices, [6])
        proto.graph.sparse_initializer.append(sparse)
    path = tmp_path / f"m.{suffix}"
    try:
        bevel.load(proto.SerializeToString()).save(path)
    except BevelError as error:
        assert dtype in ("complex64", ml_dtypes.int4, "sparse") and suffix == "onnxtxt", error
        assert "own syntax" in str(error) and not path.exists()
    else:
        assert bevel.load(path).graph.values["w"].data.tobytes() == weights.tobytes()
