"""Compiled models in the cache: used when they fit, and never when they do not."""

import errno
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import bevel
from bevel import formats
from bevel.jit import store
from bevel.jit.target import runnable_targets
from bevel.runtime.cache import storing
from tests.support import assert_close, onnx_model, random_floats

# Large enough that the digests of its files are remembered, and its entry is mapped.
TABLE = random_floats(80_000, 4)
IDS = np.array([7, 79_999])
RUN = """
import sys, bevel
print(bevel.Session(sys.argv[1], threads=1).run({"ids": [7]})["y"][0, 0].item())
compiling = "onnx", "bevel.ops", "bevel.compiler", "bevel.backends.cpu.kernels"
print([m for m in compiling if m in sys.modules])
"""


def write_model(path, table=TABLE, **options):
    model = onnx_model(
        "g (int64[N] ids) => (float[N, 4] y) { y = Gather(table, ids) }", table=table
    )
    onnx.save(model, path, **options)
    # A file that has only just changed is never trusted by its status.
    time.sleep(0.06)
    return path


def rewrite_keeping_size_and_date(path, old, new):
    before, content = path.stat(), path.read_bytes()
    with open(path, "r+b") as file:
        file.write(content.replace(old.tobytes(), new.tobytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def assert_runs(source, table=TABLE, **options):
    assert_close(bevel.Session(source, **options).run({"ids": IDS})["y"], table[IDS], tolerance=0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BEVEL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "m.onnx")


@pytest.fixture
def loads(monkeypatch):
    """Gains an item each time that a model is parsed."""
    seen, load = [], formats.load
    monkeypatch.setattr(formats, "load", lambda source: seen.append(1) or load(source))
    return seen


def start(path):
    return subprocess.Popen([sys.executable, "-c", RUN, path], stdout=subprocess.PIPE, text=True)


def test_processes_fill_the_cache_at_once_and_the_next_imports_no_compiler(path):
    outputs = [process.communicate()[0].splitlines() for process in (start(path), start(path))]
    outputs.append(start(path).communicate()[0].splitlines())
    assert [float(lines[0]) for lines in outputs] == [TABLE[7, 0]] * 3
    assert outputs[-1][1] == "[]"


def test_an_entry_serves_the_same_content_wherever_it_is(path, loads):
    for source in (path, path, write_model(path.with_name("twin"))):
        assert_runs(source)
    assert len(loads) == 1


def test_an_entry_serves_only_the_options_and_processor_it_was_made_for(path, loads, monkeypatch):
    assert_runs(path, threads=1)
    assert_runs(path, threads=2)
    assert_runs(path, threads=1, backends=["reference"])
    fewer = dict(list(runnable_targets().items())[1:])
    monkeypatch.setattr("bevel.runtime.cache.storing.runnable_targets", lambda: fewer)
    assert_runs(path, threads=1)
    assert len(loads) == 4


def test_a_stored_model_compiles_what_it_lacks_and_is_stored_again(tmp_path, monkeypatch):
    text = "g (float[N] a, float[N] b) => (float[M] y) { m = Neg(a)  y = Concat<axis = 0>(m, b) }"
    data, feeds = tmp_path / "m.onnx", {"a": [1], "b": [2, 3]}
    onnx.save(onnx_model(text), data)
    bevel.Session(data)
    assert bevel.Session(data).run(feeds, outputs=["m"])["m"].tolist() == [-1]
    assert bevel.Session(data).run(feeds)["y"].tolist() == [-1, 2, 3]
    monkeypatch.setattr("bevel.program.variants.Program._compile", None)
    assert bevel.Session(data).run(feeds)["y"].tolist() == [-1, 2, 3]


@pytest.mark.parametrize("external", [False, True])
def test_a_file_that_changes_never_gives_a_stale_result(external, tmp_path, loads):
    path = write_model(tmp_path / "m.onnx", save_as_external_data=external, location="weights")
    first = bevel.Session(path)
    assert_runs(path)
    assert len(loads) == 1
    for old, new in [(TABLE, -TABLE), (-TABLE, TABLE + 1)]:
        rewrite_keeping_size_and_date(tmp_path / "weights" if external else path, old, new)
        assert_runs(path, new)
    assert_close(first.run({"ids": IDS})["y"], TABLE[IDS], tolerance=0)


@pytest.mark.parametrize("parent", [None, *filter(os.path.isdir, ["/dev/shm"])])
def test_writes_through_one_mapping_never_give_a_stale_result(parent):
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        path = write_model(Path(folder, "m.onnx"), save_as_external_data=True, location="w")
        mapped = np.memmap(Path(folder, "w"), np.float32, "r+", shape=TABLE.shape)
        for table in (-TABLE, TABLE + 1, TABLE + 2):
            mapped[:] = table
            time.sleep(0.06)
            assert_runs(path, table)


def test_an_entry_serves_only_its_version_of_onnx(path, loads, tmp_path, monkeypatch):
    assert_runs(path)
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "onnx")
        assert_runs(path)
        (tmp_path / "onnx-99.0.dist-info").mkdir()
        patch.syspath_prepend(tmp_path)
        assert storing._onnx_version() == "99.0"
    assert len(loads) == 1
    monkeypatch.setattr(onnx, "__version__", "99.0")
    assert_runs(path)
    assert len(loads) == 2


def test_a_model_that_has_no_file_is_not_stored(path, cache):
    with tempfile.TemporaryFile() as nameless:
        nameless.write(path.read_bytes())
        nameless.flush()
        for source in (path.read_bytes(), f"/dev/fd/{nameless.fileno()}"):
            assert_runs(source)
    assert list(cache.glob("plans/*")) == []


@pytest.mark.parametrize("backends", [["cpu"], ["onnxruntime"]])
@pytest.mark.parametrize("changed", ["m.onnx", "weights"])
def test_a_pickled_session_refuses_a_changed_file(changed, backends, tmp_path):
    options = {"save_as_external_data": changed == "weights", "location": "weights"}
    session = bevel.Session(write_model(tmp_path / "m.onnx", **options), backends=backends)
    before = pickle.dumps(session)
    assert_close(pickle.loads(before).run({"ids": IDS})["y"], TABLE[IDS], tolerance=0)
    rewrite_keeping_size_and_date(tmp_path / changed, TABLE, -TABLE)
    for pickled in (before, pickle.dumps(session)):
        with pytest.raises(bevel.BevelError, match="has changed"):
            pickle.loads(pickled)


def test_equal_files_with_other_external_data_share_no_entry(tmp_path):
    for name, table in (("a", TABLE), ("b", -TABLE)):
        (tmp_path / name).mkdir()
        write_model(tmp_path / name / "m.onnx", table, save_as_external_data=True, location="w")
    for name, table in [("a", TABLE), ("b", -TABLE)] * 2:
        assert_runs(tmp_path / name / "m.onnx", table)
    (tmp_path / "b/w").unlink()
    with pytest.raises(bevel.BevelError, match="'w' is missing"):
        bevel.Session(tmp_path / "b/m.onnx")


DAMAGES = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "one bit": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "noise": lambda data: np.random.default_rng(0).bytes(len(data)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_entries_are_rebuilt(damage, path, loads):
    assert_runs(path)
    for entry, _ in store.entries():
        entry.write_bytes(DAMAGES[damage](entry.read_bytes()))
    assert_runs(path)
    assert_runs(path)
    assert len(loads) == 2


def test_a_kill_during_a_write_leaves_no_entry_that_is_read(path, loads):
    dying = "import os, signal\nos.utime = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)"
    assert subprocess.run([sys.executable, "-c", dying + RUN, path]).returncode == -signal.SIGKILL
    assert any(entry.suffix == ".part" for entry, _ in store.entries())
    assert_runs(path, threads=1)
    assert_runs(path, threads=1)
    assert len(loads) == 1


def test_a_full_disk_costs_only_time(path, cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", refuse)
    assert_runs(path)
    assert [entry for entry in cache.rglob("*") if entry.is_file()] == []


def test_a_home_that_cannot_be_written_costs_time_and_one_warning(path, monkeypatch, caplog):
    for variable in ("BEVEL_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(path))
    assert_runs(path)
    assert_runs(path)
    assert store.entries() == []
    assert ["cannot use the cache" in message for message in caplog.messages] == [True]


def test_a_warm_start_repeats_the_warning_of_a_heavy_fallback(tmp_path, caplog, loads):
    data = tmp_path / "m.onnx"
    onnx.save(onnx_model("g (float[N, 64, 64] x) => (float[N] y) { y = Det(x) }"), data)
    for _ in range(2):
        assert bevel.Session(data).run({"x": [np.eye(64)]})["y"].tolist() == [1]
    assert (len(loads), len(caplog.records)) == (1, 2)
