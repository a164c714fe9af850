"""The workloads: a model, its feeds, the peers that run it, and how outputs are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import accuracy, feeds
from benchmarks.feeds import Feeds
from benchmarks.models import SOURCES, TREES, fetch
from bevel.tools.peers import open_peer


@dataclass(frozen=True)
class Workload:
    """`model` names a download or a file of MLPerf Tiny. One timed pass runs all of `feeds()`."""

    model: str
    feeds: Callable[[], list[Feeds]]
    peers: tuple[str, ...] = ("onnxruntime", "openvino")
    standard: accuracy.Standard = accuracy.FLOAT32
    by_default: bool = True

    @property
    def is_tiny(self) -> bool:
        return self.model not in SOURCES

    def path(self, tiny_folder: Path | None = None) -> Path:
        return (tiny_folder or Path()) / self.model if self.is_tiny else fetch(self.model)


def whisper_decode(steps: int = 16) -> list[Feeds]:
    decoder = open_peer("onnxruntime", fetch("whisper-decoder"), threads=1)
    sequence = [feeds.whisper_start()]
    for _ in range(steps):
        sequence.append(feeds.whisper_step(sequence[-1], decoder.run(sequence[-1])))
    return sequence[1:]


def float_tflite(model: str, name: str, *shape: int) -> Workload:
    return Workload(model, lambda: [feeds.image(name, *shape)], ("litert",), accuracy.TFLITE_FLOAT)


def int8_tflite(model: str, name: str, *shape: int) -> Workload:
    picture = feeds.image(name, *shape, dtype=np.int8)
    return Workload(model, lambda: [picture], ("litert",), accuracy.TFLITE_INT8)


def rewritten_minilm(model: str, standard: accuracy.Standard) -> Workload:
    return Workload(model, lambda: [feeds.minilm(1, 128)], ("onnxruntime",), standard, False)


def trees(model: str, rows: int) -> Workload:
    return Workload(model, lambda: [feeds.image("X", rows, 30)], ("onnxruntime",), by_default=False)


WORKLOADS = {
    "minilm-1x16": Workload("minilm", lambda: [feeds.minilm(1, 16)]),
    "minilm-1x128": Workload("minilm", lambda: [feeds.minilm(1, 128)]),
    "minilm-8x256": Workload("minilm", lambda: [feeds.minilm(8, 256, padded=True)]),
    "minilm-mixed": Workload("minilm", feeds.minilm_mixed),
    "minilm-int8": Workload(
        "minilm-int8", lambda: [feeds.minilm(1, 128)], standard=accuracy.quantized_from("minilm")
    ),
    "resnet50": Workload("resnet50", lambda: [feeds.image("pixel_values", 1, 3, 224, 224)]),
    "vit": Workload("vit", lambda: [feeds.image("pixel_values", 1, 3, 224, 224)], by_default=False),
    "silero": Workload("silero", lambda: [feeds.silero()]),
    "ocr-det": Workload("ocr-det", lambda: [feeds.page(1, 640)]),
    "ocr-cls": Workload("ocr-cls", lambda: [feeds.image("x", 1, 3, 48, 192)]),
    "piper": Workload("piper", lambda: [feeds.piper(60)]),
    "whisper-decode": Workload("whisper-decoder", whisper_decode, ("onnxruntime",)),
    "face": float_tflite("face", "input", 1, 128, 128, 3),
    "hand": float_tflite("hand", "input_1", 1, 224, 224, 3),
    "vww-int8": int8_tflite("vww_96_int8.tflite", "input_1_int8", 1, 96, 96, 3),
    "kws-int8": int8_tflite("kws_ref_model.tflite", "input_1", 1, 49, 10, 1),
    "minilm-fused": rewritten_minilm("minilm-fused", accuracy.FLOAT32),
    "minilm-fused-float16": rewritten_minilm(
        "minilm-fused-float16", accuracy.quantized_from("minilm")
    ),
    "minilm-all-int8": rewritten_minilm("minilm-all-int8", accuracy.quantized_from("minilm")),
    "minilm-int4": rewritten_minilm("minilm-int4", accuracy.quantized_from("minilm")),
    "minilm-int4-qdq": rewritten_minilm("minilm-int4-qdq", accuracy.quantized_from("minilm")),
    **{f"{model}-{rows}": trees(model, rows) for model in TREES for rows in (1, 200)},
    # Models that nothing was tuned on, one from each of PyTorch's exporters.
    "wav2vec2": Workload(
        "wav2vec2", lambda: [feeds.image("input_values", 1, 32000)], by_default=False
    ),
    "dinov2": Workload(
        "dinov2", lambda: [feeds.image("pixel_values", 1, 3, 224, 224)], by_default=False
    ),
}
