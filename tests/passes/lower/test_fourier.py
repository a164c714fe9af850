import numpy as np
import pytest

from bevel import BevelError, Session
from tests.support import assert_close, onnx_bytes, random_floats


def as_complex(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_parts(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], axis=-1).astype(np.float32)


@pytest.mark.parametrize("length", [6, 7, 12, 13])
@pytest.mark.parametrize(
    ("options", "parts", "transform"),
    [
        ("", 2, np.fft.fft),
        ("", 1, np.fft.fft),
        ("<onesided=1>", 1, lambda z, **options: np.fft.rfft(z.real, **options)),
        ("<inverse=1, onesided=1>", 2, np.fft.irfft),
    ],
)
def test_a_dft_cuts_or_pads_its_signal_as_numpy_does(options, parts, transform, length):
    text = f"g (float[N,7,3,{parts}] x) => (y) {{ y = DFT{options}(x, n, axis) }}"
    model, x = onnx_bytes(text, n=length, axis=1), random_floats(2, 7, 3, parts)
    expected = as_parts(transform(as_complex(x), n=length, axis=1))
    assert_close(Session(model, backends=["cpu"]).run({"x": x})["y"], expected, 1e-6)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("last", "onesided"), [((), 1), ((1,), 0), ((2,), 0)])
def test_an_stft_takes_signals_of_any_length(backend, last, onesided):
    """PyTorch exports a real signal without its last axis."""
    dims = ",".join(["N", "L", *map(str, last)])
    text = f"g (float[{dims}] x) => (y) {{ y = STFT<onesided={onesided}>(x, step, window) }}"
    window = np.hanning(20).astype(np.float32)
    session = Session(onnx_bytes(text, step=5, window=window), backends=[backend])
    for length in (20, 63):
        x = random_floats(2, length, *last)
        signal = as_complex(np.atleast_3d(x))
        frames = np.stack([signal[:, i : i + 20] for i in range(0, length - 19, 5)], axis=1)
        expected = np.fft.fft(frames * window)[..., : 11 if onesided else 20]
        assert_close(session.run({"x": x})["y"], as_parts(expected), 1e-6)
    with pytest.raises(BevelError, match="shorter than a frame"):
        session.run({"x": random_floats(2, 19, *last)})
