"""`--input`, and the options that say how its images and sounds become arrays."""

import math
import re
from enum import StrEnum
from typing import Annotated

import typer

from bevel.cli.options import Inputs, parse_inputs
from bevel.errors import quoted
from bevel.tools.feeds.kinds import Kind, kind_of
from bevel.tools.feeds.recipe import Recipe


class Layout(StrEnum):
    NCHW = "nchw"
    NHWC = "nhwc"


def parse_input_options(
    *,
    input: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE",
            help="An input from an image, a sound, raw bytes, or a .npy, .npz, .pb or .safetensors "
            "file. With no NAME, all that the file holds.",
        ),
    ] = None,
    image_size: Annotated[
        str | None,
        typer.Option(
            metavar="N|HxW", help="Resize the shorter side, or both; a fixed input gets the middle."
        ),
    ] = None,
    pixel_range: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Black and white. Default: 0,1.")
    ] = None,
    mean: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="Subtract this from an image's pixels.")
    ] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="Then divide by this.")] = None,
    layout: Annotated[
        Layout | None,
        typer.Option(case_sensitive=False, help="Default: as the input's shape says."),
    ] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="Put an image's blue channel first.")] = False,
    sample_rate: Annotated[
        int | None, typer.Option(min=1, metavar="HZ", help="Resample a sound to this rate.")
    ] = None,
) -> Inputs | None:
    size = _numbers(image_size, "--image-size", (1, 2))
    if not all(side >= 1 and side.is_integer() for side in size):
        raise typer.BadParameter("give sizes such as 256 or 480x640", param_hint="--image-size")
    recipe = Recipe(
        size=tuple(map(int, size)),
        range=_numbers(pixel_range, "--pixel-range", (2,)),
        mean=_numbers(mean, "--mean", (1, 3, 4)),
        std=_numbers(std, "--std", (1, 3, 4)),
        channels_last=None if layout is None else layout is Layout.NHWC,
        bgr=bgr,
        sample_rate=sample_rate,
    )
    if 0 in recipe.std:
        raise typer.BadParameter("it cannot be 0", param_hint="--std")
    files = parse_inputs(input)
    if all(path.is_file() for _, path in files):
        kinds = {kind_of(path) for _, path in files}
        if sample_rate and Kind.SOUND not in kinds:
            raise typer.BadParameter("--input gives no sound", param_hint="--sample-rate")
        if recipe != Recipe(sample_rate=sample_rate) and Kind.IMAGE not in kinds:
            raise typer.BadParameter("there are options for images, but --input gives no image")
    return Inputs(files, recipe) if files else None


def _numbers(text: str | None, option: str, counts: tuple[int, ...]) -> tuple[float, ...]:
    if text is None:
        return ()
    words = re.split(r"\s*[,xX×]\s*|\s+", text.strip("[]() ").replace("−", "-").removesuffix(","))
    try:
        numbers = tuple(map(float, words))
    except ValueError:
        numbers = ()
    if len(numbers) not in counts or not all(map(math.isfinite, numbers)):
        wanted = " or ".join(map(str, counts[:2]))
        complaint = f"{quoted(text)} is not {wanted} numbers with commas between"
        raise typer.BadParameter(complaint, param_hint=option)
    return numbers
