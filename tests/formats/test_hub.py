"""An hf:// address means what it means to the Hub's own library."""

import pytest
from huggingface_hub.utils import parse_hf_uri

import bevel
from bevel.formats.hub import HubFile


@pytest.mark.parametrize("prefix", ["", "models/", "datasets/", "spaces/"])
@pytest.mark.parametrize(
    "rest",
    [
        "org/repo/m.onnx",
        "org/repo/onnx/m@2.onnx",
        "org/models/m.onnx/",
        "org/repo@v1.0/refs/m.onnx",
        "org/repo@refs/pr/12/onnx/m.onnx",
        "org/repo@refs%2Fpr%2F12/m.onnx",
        "org/repo@refs/convert/parquet/m.onnx",
        "org/repo@feature%2Ffast/m%20.onnx",
    ],
)
def test_the_file_that_is_fetched_is_the_one_meant(prefix, rest, monkeypatch):
    asked = []

    def download(repo, name, *, revision, repo_type="model"):
        asked.append((repo_type, repo, revision, name))
        raise OSError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(bevel.BevelError, match="offline"):
        bevel.load(f"hf://{prefix}{rest}")
    meant = parse_hf_uri(f"hf://{prefix}{rest}")
    assert asked == [(meant.type, meant.id, meant.revision, meant.path_in_repo)]


@pytest.mark.parametrize("rest", ["org", "models/org", "org/repo@/m", "buckets/a/b/m"])
def test_an_address_of_no_repository_is_refused(rest):
    with pytest.raises(bevel.BevelError, match=r"not of the form|bucket"):
        HubFile.parse(f"hf://{rest}")
