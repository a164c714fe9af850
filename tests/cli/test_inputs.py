"""Real files as inputs. The models give back what they are fed."""

import json
import struct
import wave
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import bevel
from bevel.cli import main
from bevel.graph import Quantization
from tests.support import assert_close, onnx_bytes, onnx_model, random_floats, run_onnxruntime
from tests.support.tflite import run_litert

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
SAMPLES = np.rint(np.sin(np.arange(800) / 20) * 20000).astype(np.int16)
DEQUANTIZE = """g (int8[1, 6, 8, 3] x) => (int8[1, 6, 8, 3] y, float[1, 3, 6, 8] real) {
    y = Identity(x) t = Transpose<perm = [0, 3, 1, 2]>(x) real = DequantizeLinear(t, s, z)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("a.png")
    write_wave("a.wav", SAMPLES[:, None])


def write_wave(name, samples):
    with wave.open(name, "wb") as file:
        file.setparams((samples.shape[1], 2, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def write_model(type):
    text = type if "=>" in type else f"g ({type} x) => ({type} y) {{ y = Identity(x) }}"
    scales = {"s": np.float32(0.5), "z": np.int8(-3)} if "Dequantize" in text else {}
    Path("m.onnx").write_bytes(onnx_bytes(text, **scales))


def run(type, options):
    write_model(type)
    return main(["run", "m.onnx", "--backends=reference", "--save=y.npz", *options.split()])


def fed(type, options):
    assert run(type, options) == 0
    with np.load("y.npz") as results:
        return results["y"]


@pytest.mark.parametrize(
    ("type", "options", "expected"),
    [
        ("float[1, 3, 6, 8]", "", PIXELS.transpose(2, 0, 1)[None] / 255),
        ("float[N, H, W, 3]", "--pixel-range -1,1", PIXELS[None] / 127.5 - 1),
        ("float[6, 8, 3]", "--mean .5,.4,.3 --std .2", (PIXELS / 255 - [0.5, 0.4, 0.3]) / 0.2),
        ("float[A, B, D, E]", "--layout NHWC --bgr", PIXELS[None, ..., ::-1] / 255),
        ("uint8[2, 4, 4, 3]", "--image-size 6", [PIXELS[1:5, 2:6]] * 2),
        ("float[N, 6, 8]", "", [np.asarray(Image.fromarray(PIXELS).convert("L")) / 255]),
        (DEQUANTIZE, "", PIXELS[None].astype(int) - 128),
        (DEQUANTIZE, "--pixel-range 0,51", np.rint(PIXELS[None] / 2.5) - 3),
    ],
)
def test_an_image_takes_the_inputs_form(type, options, expected):
    actual = fed(type, f"--input a.png {options}")
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("type", "options", "size"),
    [("5, 4", "", (5, 4)), ("12, W", "", (12, 16)), ("H, W", "--shape 1,5,5,3", (5, 5))],
)
def test_an_image_is_resized_and_the_steps_are_told(type, options, size, capsys):
    expected = Image.fromarray(PIXELS).resize(size[::-1], Image.Resampling.BILINEAR)
    assert (fed(f"uint8[1, {type}, 3]", f"--input x=a.png {options}")[0] == expected).all()
    told = f"PNG image of 6x8, resized to {size[0]}x{size[1]}, pixels from 0 to 255, laid out as"
    assert told in capsys.readouterr().err


def test_an_image_is_the_same_however_it_was_saved():
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save("turned.PNG", exif=turned)
    Image.fromarray(PIXELS).convert("RGBA").save("no-suffix", "PNG")
    Image.fromarray(PIXELS).save("a.bmp")
    for name in ("turned.PNG", "no-suffix", "a.bmp"):
        assert (fed("uint8[H, W, 3]", f"--input {name}") == PIXELS).all()
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("deep.png")
    assert (fed("uint8[H, W, 3]", "--input deep.png") == PIXELS[..., :1]).all()


def test_a_sound_takes_the_inputs_form():
    real = SAMPLES / 32768
    write_wave("b.wav", np.stack([SAMPLES, 0 * SAMPLES], 1))
    assert (fed("float[N, T]", "--input b.wav") == real[None] / 2).all()
    assert (fed("float[1, 2, T]", "--input b.wav")[0] == [real, 0 * real]).all()
    assert (fed("int16[1000, 1]", "--input a.wav")[:, 0] == np.pad(SAMPLES, (0, 200))).all()
    doubled = fed("float[T]", "--input a.wav --sample-rate 16000")
    expected = np.sin(np.arange(1600) / 40) * 20000 / 32768
    np.testing.assert_allclose(doubled[200:-200], expected[200:-200], atol=1e-3)
    text = "g (int64 sr, float[1, T] x) => (int64 y) { y = Identity(sr) }"
    assert fed(text, "--input a.wav") == 8000


def test_raw_bytes_and_safetensors():
    x = random_floats(2, 3)
    x.tofile("x.bin")
    save_file({"x": x, "other": x + 1}, "x.safetensors")
    halves = x.astype(ml_dtypes.bfloat16)
    head = json.dumps({"x": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}}).encode()
    Path("h.safetensors").write_bytes(struct.pack("<Q", len(head)) + head + halves.tobytes())
    assert (fed("float[N, 3]", "--input x.bin") == x).all()
    assert (fed("float[N, 3]", "--input x=x.safetensors") == x).all()
    assert (fed("float[N, 3]", "--input h.safetensors") == halves.astype(np.float32)).all()


def test_real_numbers_are_rounded_or_quantized(capsys):
    np.save("x.npy", x := np.linspace(-100, 100, 144).reshape(1, 6, 8, 3))
    assert (fed("float16[1, 6, 8, 3]", "--input x.npy") == x.astype(np.float16)).all()
    assert "rounded from float64" in capsys.readouterr().err
    text = "g (float[1, 6, 8, 3] x) => (int8[1, 6, 8, 3] y) { y = QuantizeLinear(x, s, z) }"
    quantizer = onnx_bytes(text, s=np.float32(0.5), z=np.int8(-3))
    expected = run_onnxruntime(quantizer, {"x": x.astype(np.float32)})["y"]
    assert (fed(DEQUANTIZE, "--input x.npy") == expected).all()
    assert "scale 0.5, zero point -3, 52 of 144 values clipped" in capsys.readouterr().err
    ends = (bevel.Session(m, backends=["reference"]) for m in ("m.onnx", quantizer))
    assert next(ends).inputs[0].quantization == Quantization((0.5,), (-3,))
    assert next(ends).outputs[0].quantization == Quantization((0.5,), (-3,))


@pytest.mark.parametrize(
    ("type", "options", "status", "complaint"),
    [
        ("float[A, B, D, E]", "--input a.png", 1, "give --layout"),
        ("float[1, 784]", "--input a.png", 1, "no height and width"),
        ("float[1, 3, 6, 8]", "--input a.png --mean 127.5", 1, "--pixel-range 0,255"),
        ("float[1, 3, 6, 8]", "--input a.png --image-size 4", 1, "less than 6x8"),
        ("float[1, 3, 6, 8]", "--input a.png --mean 0,5", 2, "1 or 3 numbers"),
        ("float[1, 3, 6, 8]", "--input cut.png", 1, "cannot read 'cut.png'"),
        ("float[1, 80, 3000]", "--input a.wav", 1, "compute its features"),
        ("float[1, 80, T]", "--input a.wav", 1, "compute its features"),
        ("float[N, 5]", "--input x.raw", 1, "has 8 bytes, and the input takes a multiple of 20"),
        ("float[2]", "--input x.raw --std 2", 2, "gives no image"),
        ("float16[1]", "--input big.npy", 1, "1e+06, which is beyond float16"),
    ],
)
def test_what_cannot_be_an_input_is_refused(type, options, status, complaint, capsys):
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:80])
    Path("x.raw").write_bytes(bytes(8))
    np.save("big.npy", [1e6])
    assert run(type, options) == status
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    "make",
    [
        "t = Cast<to = 16>(x) y = Cast<to = 1>(t)",
        "t = Cast<to = 17>(x) y = Cast<to = 1>(t)",
        "t = Cast<to = 22>(x) y = Cast<to = 1>(t)",
        "t = Cast<to = 8>(x) y = Cast<to = 1>(t)",
        "t = SequenceConstruct(x, x) y = ConcatFromSequence<axis = 0>(t)",
        "t = SequenceEmpty<dtype = 1>() y = SequenceLength(t)",
        "t = Optional<type = float[2]>() y = OptionalHasElement(t)",
    ],
)
def test_run_reads_what_save_inputs_writes(make):
    write_model(f"g (float[2] x) => (y) {{ {make} }}")
    cut = "select m.onnx p.onnx --by_id 1 --save-inputs --backends reference"
    assert main(cut.split()) == 0
    again = "run p.onnx --input p.inputs.npz --save y.npz --backends reference"
    assert main(again.split()) == 0
    with np.load("y.npz") as actual, np.load("p.outputs.npz") as expected:
        np.testing.assert_array_equal(actual["y"], expected["y"], strict=True)


@pytest.mark.parametrize(("keys", "known"), [("string", '["1", "2"]'), ("int64", "[1, 2]")])
def test_a_maps_keys_have_the_type_that_the_model_takes(keys, known):
    model = onnx_model(f"""g (map({keys}, float) x) => (y) {{
        y = ai.onnx.ml.DictVectorizer<{keys}_vocabulary = {known}>(x)
    }}""")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    Path("m.onnx").write_bytes(model.SerializeToString())
    np.savez("x.npz", **{"x/2": 0.5})
    assert main(["run", "m.onnx", "--input=x.npz", "--save=y.npz"]) == 0
    with np.load("y.npz") as results:
        assert results["y"].tolist() == [[0, 0.5]]


def test_a_folder_of_images_is_run_again_when_their_options_change(capsys):
    Path("photos").mkdir()
    Path("a.png").rename("photos/a.png")
    write_model("float[H, W, 3]")
    for std in (1, 2):
        assert main(f"run m.onnx --input photos --save out --std {std}".split()) == 0
        with np.load("out/a.npz") as results:
            np.testing.assert_allclose(results["y"], PIXELS / 255 / std, atol=1e-6)


@pytest.mark.parametrize(
    "command",
    [
        "bench m.onnx --seconds 0 --against onnxruntime",
        "plan m.onnx",
        "diff m.onnx",
        "select m.onnx o.onnx --by_id 1 --save-inputs",
        "optimize m.onnx o.onnx --tolerance 1e-6",
        "convert m.onnx o.onnx --opset 21 --tolerance 1e-6",
        "split m.onnx o.onnx p.onnx --at t --tolerance 1e-6",
        "join m.onnx m.onnx o.onnx --connect y=x --tolerance 1e-6",
    ],
)
def test_every_command_takes_an_image(command, capsys):
    write_model("g (float[1, 3, H, W] x) => (float[1, 3, H, W] y) { t = Neg(x) y = Relu(t) }")
    assert main([*command.split(), "--input", "a.png", "--mean", "0.5"]) == 0
    assert "a.png -> x float32[1, 3, 6, 8]: " in capsys.readouterr().err


def test_the_quantizer_calibrates_on_images_as_they_are_prepared():
    Path("photos").mkdir()
    for index in range(4):
        Image.fromarray(np.roll(PIXELS, index)).save(f"photos/{index}.png")
    text = "g (float[1, 3, 6, 8] x) => (float[1, 16, 4, 6] y) { y = Conv(x, w) }"
    Path("m.onnx").write_bytes(model := onnx_bytes(text, w=random_floats(16, 3, 3, 3)))
    options = ["--input=photos", "--pixel-range=-50,50", "--min-snr=20"]
    assert main(["quantize", "m.onnx", "q.onnx", *options]) == 0
    assert "QuantizeLinear" in [node.op for node in bevel.load("q.onnx").graph]
    feeds = {"x": np.float32(PIXELS.transpose(2, 0, 1)[None] / 2.55 - 50)}
    assert_close(run_onnxruntime("q.onnx", feeds), run_onnxruntime(model, feeds), 0.05)


def test_a_photograph_in_a_mediapipe_model(real_model):

    path = real_model("face")
    options = ["--input=a.png", "--pixel-range=-1,1", "--save=y.npz", "--backends=reference"]
    assert main(["run", str(path), *options]) == 0
    pixels = np.asarray(Image.open("a.png").resize((128, 128), Image.Resampling.BILINEAR))
    expected = run_litert(path.read_bytes(), {"input": np.float32(pixels[None] / 127.5 - 1)})
    with np.load("y.npz") as results:
        assert_close(dict(results), expected, 1e-3)
