"""The header, the object file and their C functions."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bevel
from benchmarks.driver import build
from bevel.cli import main
from bevel.jit.target import runnable_targets
from tests.support import onnx_bytes
from tests.support.exporting import VALGRIND, WARNINGS, compile_c

PRODUCTS = onnx_bytes(
    "g (float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, w)  y = MatMul(h, w) }",
    w=np.ones((64, 64), np.float32),
)
NEGATION = onnx_bytes("g (float[N] x) => (float[N] y) { y = Neg(x) }")


@pytest.fixture(scope="module")
def two_models(tmp_path_factory):
    """Valgrind has no AVX-512."""
    folder = tmp_path_factory.mktemp("exported")
    target = next(name for name in ("avx2", "neon", "baseline") if name in runnable_targets())
    _, wide = bevel.export(PRODUCTS, folder, name="wide", target=target)
    _, frozen = bevel.export(PRODUCTS, folder, name="frozen", target=target, shapes={"x": (96, 64)})
    return wide, frozen


def calls_program(objects, *flags):
    names = ("calloc", "pthread_create", "pthread_join", "sched_getaffinity")
    wraps = [f"-Wl,--wrap={name}" for name in names]
    source = Path(__file__).with_name("calls.c").read_text()
    return compile_c(objects[0].parent, source, *objects, *wraps, *flags)


def test_two_models_link_statically_and_survive_every_misuse(two_models):
    subprocess.run([calls_program(two_models, "-static")], check=True, timeout=60)


def test_valgrind_finds_no_error_or_leak(two_models, needs):
    needs("valgrind")
    subprocess.run([*VALGRIND, calls_program(two_models)], check=True, timeout=300)


def test_a_frozen_object_is_smaller_and_states_its_arena(two_models):
    wide, frozen = two_models
    assert frozen.stat().st_size < wide.stat().st_size
    assert "ARENA_BYTES" not in wide.with_suffix(".h").read_text()
    assert "#define FROZEN_ARENA_BYTES " in frozen.with_suffix(".h").read_text()


def test_a_processor_without_the_instructions_gets_a_message(needs, tmp_path):
    """Valgrind's processor has no AVX-512."""
    needs("valgrind")
    if "baseline" not in runnable_targets():
        pytest.skip("the processor is not an x86")
    program = build(bevel.export(NEGATION, tmp_path, target="avx512")[1])
    done = subprocess.run([*VALGRIND, program], input="", capture_output=True, text=True)
    message = "this processor lacks the instructions of 'avx512'\n"
    assert (done.returncode, done.stderr) == (1, message)


def test_names_from_the_model_stay_text_in_the_header(needs, tmp_path):
    needs("c++")
    names = ['*/ int evil; /* "', "a??/\n#error no", "line\\", "ä\u202e{net}%s", "A b", "a_B", "S"]
    graph = bevel.Graph()
    inputs = [graph.add_input(name, "float32", [names[0] + "\\"]) for name in names]
    graph.add_output(graph.add("Sum", *inputs, outputs=["*/\r#error no"]).output)
    header, _ = bevel.export(bevel.Model(graph), tmp_path)
    assert header.read_text().isascii()
    program = tmp_path / "main.c"
    program.write_text(
        '#include "net.h"\n#include "net.h"\nfloat evil;\n'
        "char positions[NET_INPUTS == 7 && NET_INPUT_A_B == 4 && NET_INPUT_A_B_5 == 5 ? 1 : -1];\n"
    )
    for language in (["cc", "-std=c89"], ["c++", "-std=c++11", "-xc++"]):
        subprocess.run([*language, *WARNINGS, "-fsyntax-only", program], check=True)


@pytest.mark.parametrize(
    "target, system, file, magic",
    [
        ("neon+dotprod", "linux", "small.o", b"\x7fELF"),
        ("avx512+vnni", "windows", "small.obj", b"\x64\x86"),
        ("neon", "macos", "small.o", b"\xcf\xfa\xed\xfe\x0c"),
    ],
)
def test_the_command_writes_each_kind_of_object(target, system, file, magic, tmp_path, capsys):
    (model := tmp_path / "model.onnx").write_bytes(NEGATION)
    options = ["--name", "small", "--target", target, "--system", system, "--shape", "5", "--json"]
    assert main(["export", str(model), str(tmp_path / "new/folder"), *options]) == 0
    code = tmp_path / "new/folder" / file
    assert json.loads(capsys.readouterr().out)["object"] == str(code)
    assert code.read_bytes().startswith(magic)
    assert '"x", float, [5]' in code.with_suffix(".h").read_text()


@pytest.mark.parametrize(
    "option, given",
    [("--name", "int"), ("--name", "../a"), ("--target", "sse"), ("--system", "dos")],
)
def test_a_bad_option_is_wrong_usage(option, given, tmp_path, capsys):
    assert main(["export", "model.onnx", str(tmp_path / "out"), option, given]) == 2
    assert f"'{given}'" in capsys.readouterr().err
