"""The FFT against NumPy's in float64, with every radix and with large primes."""

import numpy as np
import pytest

from bevel import BevelError
from tests.backends.cpu.kernels.support import run, sample
from tests.support import assert_close
from tests.support.guarded import TARGETS, each_target

BEST = next(iter(TARGETS.values()))


def as_complex(x):
    return x.astype(float) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(z, dtype="float32"):
    return np.stack([z.real, z.imag], -1).astype(dtype)


def scalar(name, number):
    return f"{name} = Constant<value=int64 {{{number}}}>() "


@each_target
def test_the_spectra_of_real_signals(target):
    x = sample((17, 120, 1))
    y = run(target, "y = DFT<onesided=1>(x)", fixed=True, x=x)
    assert_close(y, as_parts(np.fft.rfft(x[..., 0].astype(float))), 3e-7)
    assert not y[:, [0, -1], 1].any()


@pytest.mark.parametrize(
    ("length", "others", "inverse", "dtype"),
    [(1001, 3, 0, "f4"), (131, 9, 1, "f4"), (256, 1, 1, "f4"), (17, 5, 0, "f8"), (1, 2, 0, "f8")],
)
def test_complex_signals_are_cut_or_padded_along_any_axis(length, others, inverse, dtype):
    x = sample((200, others, 2), dtype)
    body = scalar("n", length) + scalar("axis", 0) + f"y = DFT<inverse={inverse}>(x, n, axis)"
    expected = (np.fft.ifft if inverse else np.fft.fft)(as_complex(x), length, 0)
    tolerance = 4 * np.finfo(dtype).eps
    assert_close(run(BEST, body, fixed=True, x=x), as_parts(expected, dtype), tolerance)


@pytest.mark.parametrize("length", [80, 67])
def test_real_signals_from_half_their_spectra(length):
    x = sample((3, 37, 2))
    body = scalar("n", length) + "y = DFT<inverse=1, onesided=1>(x, n)"
    expected = np.fft.irfft(as_complex(x), length)[..., None].astype("f4")
    assert_close(run(BEST, body, fixed=True, x=x), expected, 5e-7)


def test_frames_under_a_window():
    x, window = sample((2, 700, 1)), sample((100,))
    y = run(BEST, scalar("hop", 70) + "y = STFT(x, hop, window)", fixed=True, x=x, window=window)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(float), 100, 1)[:, ::70]
    assert_close(y, as_parts(np.fft.rfft(frames * window)), 3e-7)


def test_a_vast_length_is_declined_before_its_tables_are_made():
    with pytest.raises(BevelError, match="its length is over"):
        run(BEST, scalar("n", 1 << 40) + "y = DFT(x, n)", fixed=True, x=sample((1, 8, 1)))
