"""A recording as the array that an input takes."""

import math
from pathlib import Path

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array
from bevel.limits import ARENA_BYTES
from bevel.program.feeds import Port


def read_sound(path: Path, port: Port, rate: int | None, steps: list[str]) -> tuple[Array, int]:
    """Samples from -1 to 1, or as they are for plain int16, and their rate. Adds to `steps`."""
    import soundfile

    with open(path, "rb") as stream:
        try:
            samples, own = soundfile.read(stream, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise BevelError(error.error_string) from None
    if not samples.size:
        raise BevelError("it has no samples")
    steps.append(f"{len(samples) / own:.3g} s of sound at {own} Hz")
    shape = ("?",) if port.shape is None else port.shape
    time, sides = _axes(shape)
    if sides is None and samples.shape[1] > 1:
        steps.append(f"{samples.shape[1]} channels mixed to one")
        samples = samples.mean(axis=1, keepdims=True)
    if rate and rate != own:
        import soxr

        ARENA_BYTES.check(samples.nbytes * rate // own, "the memory for the sound")
        samples = soxr.resample(samples, own, rate)
        steps.append(f"resampled to {rate} Hz")
    length = shape[time]
    if isinstance(length, int) and length != len(samples):
        verb = "cut" if length < len(samples) else "padded with silence"
        steps.append(f"{verb} from {len(samples):,} to {length:,} samples")
        samples = np.pad(samples[:length], [(0, max(length - len(samples), 0)), (0, 0)])
    if port.dtype == np.int16 and port.quantization is None:
        samples = np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
    sizes = [1] * len(shape)
    sizes[time] = len(samples)
    if sides is not None:
        sizes[sides], samples = 2, np.broadcast_to(samples, (len(samples), 2))
    return (samples.T if sides is not None and sides < time else samples).reshape(
        sizes
    ), rate or own


def _axes(shape: tuple[int | str, ...]) -> tuple[int, int | None]:
    """That of time, and that of a stereo input's two sides."""
    sizes = [dim if isinstance(dim, int) else 1 for dim in shape]
    long = [axis for axis, size in enumerate(sizes) if size > 2]
    free = [axis for axis, dim in enumerate(shape) if isinstance(dim, str)]
    time = (long or free or [-1])[-1]
    # An open dim beside a long one is a batch only if it comes first.
    if time < 0 or math.prod(sizes) > 2 * sizes[time] or (long and max(free, default=0) > 0):
        raise BevelError("the input does not take samples; compute its features first")
    return time, sizes.index(2) if 2 in sizes else None
