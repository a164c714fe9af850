import re
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

from bevel.tools.demo import demo_model
from tests.support import assert_close, random_floats, run_onnxruntime

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True, timeout=600)


def test_sentence_search_ranks_by_meaning(real_model, needs, tmp_path):
    needs("tokenizers")
    lines = [
        "The central bank raised interest rates.",
        "Kittens need several small meals a day.",
        "How do I reset my router?",
    ]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    files = ["--model", real_model("minilm"), "--tokenizer", real_model("minilm-tokenizer")]
    out = run_example("sentence_search.py", "How do I feed my cat?", tmp_path / "lines.txt", *files)
    ranked = [line.split(maxsplit=1)[1] for line in out.splitlines()]
    assert ranked[0] == lines[1]
    assert sorted(ranked) == sorted(lines)


def detect_in_python(model, wav):
    return run_example("speech_detection.py", model, wav)


def detect_in_c(model, wav):
    folder = shutil.copytree(EXAMPLES / "c", wav.with_name("c"))
    settings = [
        f"MODEL={model}",
        f"BEVEL={sys.executable} -m bevel",
        "CFLAGS=-Wall -Wextra -Werror",
    ]
    subprocess.run(["make", "-C", folder, *settings], check=True)
    return subprocess.check_output([folder / "speech_detection", wav], text=True)


@pytest.mark.parametrize("detect", [detect_in_python, detect_in_c])
def test_speech_detection_finds_speech_but_not_a_tone(detect, real_model, needs, tmp_path):
    needs("espeak-ng", "make", "cc")
    sentence = "Here is a short sentence that somebody says"
    subprocess.run(["espeak-ng", "-z", "-w", tmp_path / "speech.wav", sentence], check=True)
    with wave.open(str(tmp_path / "speech.wav")) as file:
        rate, speech = file.getframerate(), np.frombuffer(file.readframes(-1), "<i2")
    tone, silence = 8000 * np.sin(2 * np.pi * 1000 * np.arange(rate) / rate), np.zeros(rate)
    with wave.open(str(tmp_path / "mix.wav"), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.concatenate([silence, speech, silence, tone]).astype("<i2").tobytes())
    out = detect(real_model("silero"), tmp_path / "mix.wav")
    times = [float(number) for number in re.findall(r"[\d.]+", out)]
    assert times == pytest.approx([1, 1 + len(speech) / rate], abs=0.3)


def test_ray_data_runs_every_row_in_order(needs, tmp_path):
    needs("ray")
    model, rows, results = (tmp_path / name for name in ("m.onnx", "rows.npy", "results.npz"))
    demo_model().save(model)
    # Quiet rows, since the demo model's limiter would make a row depend on its batch.
    x = 0.1 * random_floats(70, 9, 64)
    np.save(rows, x)
    run_example("ray_batches.py", model, rows, results, "--workers", "1")
    assert_close(dict(np.load(results)), run_onnxruntime(model, {"x": x}))
