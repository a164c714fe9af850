"""Tests of what Windows does differently, for its own Python to run."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import bevel
from bevel.cli import COMMANDS, main
from bevel.files import atomic_write
from bevel.jit import store
from bevel.jit.target import host_target
from bevel.jit.values import I64
from bevel.system import caches, cores, storage
from bevel.system.memory import map_file
from bevel.system.shell import join_command, split_command
from tests.jit.support import call
from tests.support import assert_close, decoders, onnx_bytes, onnx_model, random_floats, tflite

PRODUCT = "g (float[N, 1024] x) => (float[N, 1100] y) { p = MatMul(x, w) y = Relu(p) }"
TWO_STEPS = "g (float[N] x) => (float[N] y) { a = Neg(x) y = Sin(a) }"
COMMAND_LINES = r"""
demo --save demo.onnx
inspect demo.onnx --nodes
draw m.onnx out\m.dot
run m.onnx --shape x=5 --save out\result.npz
bench m.onnx --shape x=5 --seconds 0.01 --profile --html out\profile.html
select m.onnx out\part.onnx --by_id 0
optimize m.onnx m.onnx
plan m.onnx --html out\plan.html
diff m.onnx --shape x=5
convert a.tflite out\a.circle
diff a.tflite --against litert
reduce other.onnx out\part.onnx --baseline m.onnx
convert m.onnx out\m.json
split m.onnx out\first.onnx out\second.onnx --at a
join out\first.onnx out\second.onnx out\whole.onnx
export m.onnx out\c
quantize product.onnx out\small.onnx --input feeds.npz
cache warm m.onnx
generate .\llm "w7 w8" --max-new-tokens 3
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Its name is in no code page."""
    place = tmp_path / "my modèles 模型"
    place.mkdir()
    monkeypatch.chdir(place)
    return place


def test_the_cache_is_with_the_local_application_data(folder, monkeypatch):
    monkeypatch.delenv("BEVEL_CACHE_DIR")
    monkeypatch.setenv("LOCALAPPDATA", str(folder))
    store.write("plans", "a" * 16, b"line\r\n\x1a\n")
    assert (folder / "bevel" / "plans" / ("a" * 16)).exists()
    assert store.read("plans", "a" * 16) == b"line\r\n\x1a\n"


def test_a_cache_that_everyone_can_write_to_is_not_used(folder, monkeypatch):
    monkeypatch.setenv("BEVEL_CACHE_DIR", str(folder))
    plans, rights, library = store.folder("plans"), ctypes.c_void_p(), ctypes.windll.advapi32
    convert = library.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert convert("D:(A;OICI;FA;;;WD)", 1, ctypes.byref(rights), None)
    assert library.SetFileSecurityW(str(plans), 4, rights)
    assert store.folder("plans") is None
    assert "another user" in store.trouble()


def test_a_mapped_file_is_replaced_and_removed(folder):
    path, views = folder / "weights", []
    for content in (b"first", b"second"):
        with atomic_write(path) as file:
            file.write(content)
        with open(path, "rb") as file:
            views.append(map_file(file))
    storage.remove(path)
    assert not path.exists()
    assert list(map(bytes, views)) == [b"first", b"second"]
    views.clear()
    assert os.listdir(folder) == []


def test_a_file_that_another_program_holds_is_left_whole(folder):
    (folder / "m.onnx").write_bytes(b"old")
    with open("m.onnx", "rb"), pytest.raises(bevel.BevelError, match="cannot write"):
        bevel.load(onnx_bytes(TWO_STEPS)).save("m.onnx")
    assert [path.read_bytes() for path in folder.iterdir()] == [b"old"]


def test_a_model_and_its_entry_are_replaced_under_sessions(folder, monkeypatch):
    monkeypatch.setenv("BEVEL_CACHE_DIR", str(folder / "cache"))
    x, sessions = random_floats(3, 1024), []
    for seed in (0, 0, 1):
        w = random_floats(1024, 1100, seed=seed)
        bevel.load(onnx_bytes(PRODUCT, w=w)).save("m.onnx")
        # As an archive would date it.
        os.utime("m.onnx", ns=(10**18 + 500, 10**18 + 500))
        sessions.append((bevel.Session("m.onnx", threads=2), w))
    assert main(["cache", "clear"]) == 0
    assert store.trouble() is None
    for session, w in sessions:
        assert_close(session.run({"x": x})["y"], np.maximum(x @ w, 0))


def test_a_model_with_external_data_is_saved_over_itself(folder, monkeypatch):
    monkeypatch.setattr("bevel.formats.onnx.storing.LARGEST_MESSAGE", 1 << 20)
    w = random_floats(1024, 1100)
    bevel.load(onnx_bytes(PRODUCT, w=w)).save("m.onnx")
    mapped = bevel.load("m.onnx")
    mapped.save("m.onnx")
    for model in (mapped, bevel.load("m.onnx")):
        np.testing.assert_array_equal(model.graph.values["w"].data, w)
    assert sorted(path.name for path in folder.glob("m.*")) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("location", ["..\\w", "a/../../w", "C:w", "\\w"])
def test_external_data_stays_in_the_folder(folder, location):
    model = onnx_model(PRODUCT, w=np.zeros((1024, 1100), "f"))
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(bevel.BevelError, match="is outside"):
        bevel.load("m.onnx")


def test_a_locked_folder_keeps_others_out(folder):
    events = []

    def enter():
        with storage.locked_folder(folder):
            events.append("second")

    with storage.locked_folder(folder):
        (other := threading.Thread(target=enter)).start()
        other.join(0.3)
        events.append("first")
    other.join()
    assert events == ["first", "second"]


def _deep(k, out, a, b, c, d, e, index):
    words = k.stack(40_000, I64)
    words[index] = (((a * 10 + b) * 10 + c) * 10 + d) * 10 + e
    out[0] = words[out[0]]


def test_arguments_on_the_stack_and_a_frame_of_many_pages():
    """A new thread has few pages of stack, and the kernel's first write is to its deepest."""
    out = np.zeros(1, np.int64)
    arguments = host_target(), _deep, out, 1, 2, 3, 4, 5, 0
    (thread := threading.Thread(target=call, args=arguments)).start()
    thread.join()
    assert out[0] == 12345


def _mark(k, out, *, number):
    out[0] = number


def test_linkers_are_closed_while_others_work(monkeypatch):
    monkeypatch.setattr("bevel.jit.linking._FUNCTIONS_PER_LINKER", 2)
    session, out = bevel.Session(onnx_bytes(TWO_STEPS)), np.zeros(1, np.int64)
    for number in range(1, 9):
        call(host_target(), _mark, out, number=number)
        assert out[0] == number
        assert_close(session.run({"x": [number]})["y"], np.sin(np.float32([-number])))


def test_the_cores_are_counted():
    assert 1 <= cores.default_threads() <= cores.most_threads() <= os.cpu_count()
    assert set(caches.cache_bytes()) == {1, 2}


def test_ctrl_c_ends_a_run_and_leaves_the_session_usable():
    session = bevel.Session(
        onnx_bytes("""g (int64 n, float[64] x) => (float[64] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[64] v) => (bool d, float[64] w) {
                d = Identity(c) w = Neg(v)
            }>
        }""")
    )
    x = random_floats(64)
    session.run({"n": 1, "x": x})
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        session.run({"n": 1 << 60, "x": x})
    assert time.monotonic() - started < 60
    assert_close(session.run({"n": 3, "x": x})["y"], -x, 0)


def test_a_command_line_keeps_its_backslashes():
    words = ["C:\\Program Files\\check.exe", "a\\b.onnx"]
    assert split_command('"C:\\Program Files\\check.exe" a\\b.onnx') == words
    assert split_command(join_command(words)) == words


def test_a_pipe_gets_utf_8(folder):
    model = onnx_model(TWO_STEPS)
    model.graph.input[0].name = model.graph.node[0].input[0] = "输入"
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    command = [sys.executable, "-m", "bevel", "inspect", "m.onnx"]
    assert "输入" in subprocess.run(command, capture_output=True, check=True).stdout.decode()


def test_every_command(folder):
    (folder / "m.onnx").write_bytes(onnx_bytes(TWO_STEPS))
    (folder / "other.onnx").write_bytes(onnx_bytes(TWO_STEPS.replace("Sin", "Cos")))
    decoders.save_folder(folder / "llm", "onnx/model.onnx")
    (folder / "product.onnx").write_bytes(onnx_bytes(PRODUCT, w=random_floats(1024, 1100)))
    np.savez("feeds.npz", x=random_floats(8, 1024))
    (folder / "a.tflite").write_bytes(tflite.int8_convolution())
    (folder / "out").mkdir()
    lines = COMMAND_LINES.strip().splitlines()
    assert {line.split()[0] for line in lines} == set(COMMANDS)
    for line in lines:
        assert main(split_command(line)) == 0, line
