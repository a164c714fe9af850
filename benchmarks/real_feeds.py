"""Real sentences and photographs, for what noise cannot do: calibrating and judging a quantizer."""

import io
import re
import zipfile
from collections.abc import Iterator
from pydoc_data.topics import topics

import numpy as np

from benchmarks.feeds import Feeds
from benchmarks.models import InWheel, fetch

_PHOTOGRAPHS = (
    "astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "ihc.png",
    "hubble_deep_field.jpg", "motorcycle_left.png", "retina.jpg", "rocket.jpg", "grass.png",
)  # fmt: skip
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def sentences() -> list[str]:
    """Those of Python's manual that are plain prose, shuffled."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][\w ,;'’()\"-]{30,300}\.(?= [A-Z])", text)))
    return [found[index] for index in np.random.default_rng(0).permutation(len(found))]


def for_bert() -> Iterator[Feeds]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(fetch("minilm-tokenizer"))).compile()
    for sentence in sentences():
        encoded = tokenizer.encode(sentence)
        ids = np.array([encoded.ids[: sum(encoded.attention_mask)]], np.int64)
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def photographs(side: int = 224) -> Iterator[np.ndarray]:
    """Seeded square crops of scikit-image's photographs, as [1, 3, side, side] from 0 to 1."""
    from PIL import Image

    random = np.random.default_rng(0)
    with zipfile.ZipFile(InWheel("scikit-image==0.24.0", "").download_wheel()) as wheel:
        files = [wheel.read(f"skimage/data/{name}") for name in _PHOTOGRAPHS]
    images = [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
    while True:
        for image in images:
            size = int(min(image.size) * random.uniform(0.4, 1))
            left, top = (int(random.integers(n - size + 1)) for n in image.size)
            crop = image.resize((side, side), box=(left, top, left + size, top + size))
            yield np.asarray(crop, np.float32).transpose(2, 0, 1)[None] / 255


def for_imagenet() -> Iterator[Feeds]:
    mean, deviation = (
        np.float32(x).reshape(3, 1, 1) for x in (_IMAGENET_MEAN, _IMAGENET_DEVIATION)
    )
    return ({"pixel_values": (image - mean) / deviation} for image in photographs())


def printed_lines(height: int, width: int, size: int) -> Iterator[Feeds]:
    """Sentences in dark type on light paper, from -1 to 1, as the PP-OCR models take them."""
    from PIL import Image, ImageDraw, ImageFont

    random, lines = np.random.default_rng(0), iter(sentences() * 20)
    while True:
        page = Image.new("RGB", (width, height), tuple(random.integers(190, 256, 3).tolist()))
        font = ImageFont.load_default(int(size * random.uniform(0.7, 1)))
        for top in range(size // 8, height - size, 2 * size):
            ink = tuple(random.integers(0, 90, 3).tolist())
            ImageDraw.Draw(page).text((int(random.integers(size)), top), next(lines), ink, font)
        pixels = np.asarray(page, np.float32).transpose(2, 0, 1)[None]
        yield {"x": (pixels + random.normal(0, 3, pixels.shape)).astype(np.float32) / 127.5 - 1}
