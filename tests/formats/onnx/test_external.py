import resource

import numpy as np
import onnx
import pytest

import bevel
from bevel import BevelError
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime

W, X = random_floats(20, 20), random_floats(1, 20)
MATMUL = "g (float[1, 20] x) => (float[1, 20] y) { y = MatMul(x, w) }"


def write(folder, location="w.bin", **fields):
    folder.mkdir(parents=True, exist_ok=True)
    proto = onnx_model(MATMUL)
    weight = proto.graph.initializer.add(name="w", data_type=1, dims=W.shape, data_location=1)
    for key, value in {"location": location, **fields}.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def test_data_is_read_at_its_offset_and_saved_inside_a_small_model(tmp_path):
    path = write(tmp_path / "a", "sub/w.bin", offset=3, length=W.nbytes)
    (path.parent / "sub").mkdir()
    (path.parent / "sub/w.bin").write_bytes(b"abc" + W.tobytes() + b"more")
    bevel.load(path).save(tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx", load_external_data=False) == onnx.load(path)


def test_a_model_too_large_for_protobuf_is_saved_with_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr("bevel.formats.onnx.storing.LARGEST_MESSAGE", 1000)
    path = tmp_path / "big.onnx"
    bevel.load(onnx_model(MATMUL, w=W).SerializeToString()).save(path)
    bevel.load(path).save(path)
    assert path.stat().st_size < 1000 and (tmp_path / "big.onnx.data").read_bytes() == W.tobytes()
    onnx.checker.check_model(path)
    assert_close(run_onnxruntime(path, {"x": X})["y"], X @ W)


@pytest.mark.parametrize("shared", [[], ["111"], ["222"], ["111", "222"]])
def test_the_links_of_the_hub_cache_work(shared, tmp_path):
    snapshot, blobs = tmp_path / "repo/snapshots/abc/onnx", tmp_path / "repo/blobs"
    snapshot.mkdir(parents=True)
    write(blobs).rename(blobs / "111")
    (blobs / "222").write_bytes(W.tobytes())
    for name in shared:
        (tmp_path / "blobs" / name[:2]).mkdir(parents=True)
        (tmp_path / "blobs/.huggingface-shared-blobs").touch()
        (blobs / name).rename(tmp_path / "blobs" / name[:2] / name)
        (blobs / name).symlink_to(f"../../blobs/{name[:2]}/{name}")
    (snapshot / "m.onnx").symlink_to("../../../blobs/111")
    (snapshot / "w.bin").symlink_to("../../../blobs/222")
    np.testing.assert_array_equal(bevel.load(snapshot / "m.onnx").graph.values["w"].data, W)


def test_a_hub_address_brings_its_external_data(tmp_path, monkeypatch):
    path, asked = write(tmp_path), []

    def download(repo, name, revision):
        asked.append((repo, name, revision))
        if name.endswith("w.bin"):
            (tmp_path / "w.bin").write_bytes(W.tobytes())
        return str(path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    model = bevel.load("hf://org/repo@v1/onnx/m.onnx")
    assert asked == [("org/repo", "onnx/m.onnx", "v1"), ("org/repo", "onnx/w.bin", "v1")]
    np.testing.assert_array_equal(model.graph.values["w"].data, W)


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "{}/w.bin", "link"])
def test_data_outside_the_folder_is_refused(location, tmp_path):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    path = write(tmp_path / "model", location.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "w.bin")
    with pytest.raises(BevelError, match=r"weight 'w'.*outside the model's folder"):
        bevel.load(path)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"location": "."}, "not a regular file"),
        ({"location": ""}, "names no file"),
        ({"offset": 4}, "too short: it has 1,600 bytes, and 1,604 are needed"),
        ({"offset": -4}, "offset of its external data is '-4'"),
        ({"length": 100}, "disagrees with its shape"),
    ],
)
def test_bad_external_data_is_named(fields, complaint, tmp_path):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with pytest.raises(BevelError, match=complaint):
        bevel.load(write(tmp_path, **fields))


def test_bytes_cannot_reach_for_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with pytest.raises(BevelError, match="only if the model is loaded from a path"):
        bevel.load(write(tmp_path).read_bytes())


def test_a_thousand_data_files_need_no_descriptors(tmp_path):
    names = [f"w{number}" for number in range(1100)]
    weights = {name: np.full(300, number, np.float32) for number, name in enumerate(names)}
    proto = onnx_model(f"g (float[300] x) => (y) {{ y = Sum(x, {', '.join(names)}) }}", **weights)
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False}
    onnx.save(proto, tmp_path / "m.onnx", **options)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        session = bevel.Session(tmp_path / "m.onnx", backends=["reference"])
        assert set(session.run({"x": np.zeros(300, np.float32)})["y"]) == {1100 * 1099 / 2}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
