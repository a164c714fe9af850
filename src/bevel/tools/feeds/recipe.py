"""How images and sounds become arrays, where the model does not say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """`size` is the shorter side, or the height and width. Pixels are spread over `range`, and
    then `mean` and `std`, which have one number or one for each channel, are applied.
    """

    size: tuple[int, ...] = ()
    range: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    channels_last: bool | None = None
    bgr: bool = False
    sample_rate: int | None = None
