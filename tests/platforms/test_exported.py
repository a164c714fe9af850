"""Exported models on other processors and systems, by emulation, and large ones on this one."""

import os
import subprocess

import numpy as np
import pytest

import bevel
from benchmarks import feeds
from benchmarks.driver import Driver, Refused, build
from tests.support import assert_close, tflite
from tests.support.exporting import VALGRIND

FEEDS = {
    "minilm": [feeds.minilm(1, 7), feeds.minilm(3, 37, padded=True), feeds.minilm(1, 128)],
    "resnet50": [feeds.image("pixel_values", batch, 3, 224, 224) for batch in (1, 3)],
    "silero": [feeds.silero(), feeds.silero(3, 8000), feeds.silero(2)],
    "ocr-det": [feeds.page(1, 96), feeds.page(2, 160), feeds.page(1, 32)],
    "face": [feeds.image("input", 1, 128, 128, 3)],
    "int8": [feeds.image("x0", 1, 9, 7, 8, dtype=np.int8, seed=seed) for seed in (0, 1)],
}
SMALL = ["silero", "face", "int8"]
ARM_CC, WINDOWS_CC = "aarch64-linux-gnu-gcc", "x86_64-w64-mingw32-gcc"
STATIC = ["-static", "-lm", "-pthread"]


@pytest.fixture
def model(name, real_model):
    return tflite.int8_convolution() if name == "int8" else real_model(name)


def match_a_session(command, name, model, tolerance=2e-4, threads=2):
    session = bevel.Session(model, threads=threads)
    with Driver(command, session, threads) as driver:
        for feed in FEEDS[name]:
            assert_close(driver.run(feed), session.run(feed), tolerance)


def refusal(command):
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize("name", FEEDS)
def test_on_this_processor_the_bits_are_those_of_a_session(name, model, tmp_path):
    program = build(bevel.export(model, tmp_path)[1], flags=STATIC)
    for threads in (1, 3):
        match_a_session([program], name, model, tolerance=0, threads=threads)


@pytest.mark.parametrize("name", SMALL)
def test_valgrind_finds_no_error_or_leak(name, model, needs, tmp_path):
    needs("valgrind")
    program = build(bevel.export(model, tmp_path, target="avx2")[1])
    match_a_session([*VALGRIND, program], name, model)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("target, core", [("neon", "cortex-a53"), ("neon+dotprod", "cortex-a76")])
def test_arm(name, model, target, core, needs, tmp_path):
    needs(ARM_CC, "qemu-aarch64-static")
    program = build(bevel.export(model, tmp_path, target=target)[1], ARM_CC, STATIC)
    match_a_session(["qemu-aarch64-static", "-cpu", core, program], name, model)
    if target == "neon+dotprod":
        assert "lacks" in refusal(["qemu-aarch64-static", "-cpu", "cortex-a53", program])


@pytest.mark.parametrize("name", ["silero", "int8"])
@pytest.mark.parametrize(
    "target, core, older", [("baseline", "Nehalem", "core2duo"), ("avx2", "max", "IvyBridge")]
)
def test_older_x86(name, model, target, core, older, needs, tmp_path):
    needs("qemu-x86_64-static")
    program = build(bevel.export(model, tmp_path, target=target)[1], flags=STATIC)
    match_a_session(["qemu-x86_64-static", "-cpu", core, program], name, model)
    assert "lacks" in refusal(["qemu-x86_64-static", "-cpu", older, program])


@pytest.fixture(scope="module")
def wine(needs, tmp_path_factory):
    needs(WINDOWS_CC, "wine")
    settings = {"WINEPREFIX": tmp_path_factory.mktemp("wine"), "WINEDEBUG": "-all"}
    settings["WINEDLLOVERRIDES"] = "mscoree,mshtml="
    command = ["env", *(f"{name}={value}" for name, value in settings.items())]
    yield [*command, "wine"]
    subprocess.run([*command, "wineserver", "--wait"], check=True)


@pytest.mark.parametrize("name", [*SMALL, "minilm"])
def test_windows(name, model, wine, tmp_path):
    program = build(bevel.export(model, tmp_path, system="windows")[1], WINDOWS_CC, [])
    match_a_session([*wine, program], name, model)
    if name == "minilm":
        with Driver([*wine, program], bevel.Session(model)) as driver:
            with pytest.raises(Refused, match="512"):
                driver.run(feeds.minilm(1, 600))


@pytest.mark.parametrize("name", ["silero"])
@pytest.mark.parametrize("target, architecture", [("avx2", "x86_64"), ("neon+dotprod", "arm64")])
def test_a_mach_o_object_links(name, model, target, architecture, needs, tmp_path):
    """Nothing here runs it. Apple's libraries are missing too, so their names stay unbound."""
    needs("lld")
    _, code = bevel.export(model, tmp_path, target=target, system="macos")
    options = f"-flavor darwin -arch {architecture} -platform_version macos 11.0 11.0 -dylib"
    options += " -dead_strip -fatal_warnings -undefined dynamic_lookup"
    subprocess.run(["lld", *options.split(), code, "-o", tmp_path / "net.dylib"], check=True)
    library = (tmp_path / "net.dylib").read_bytes()
    assert len(library) > 0.95 * os.path.getsize(code)
    assert all(f"_net_{verb}\0".encode() in library for verb in ("create", "invoke", "destroy"))
