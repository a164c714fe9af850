"""Telling what a file is from its first bytes."""

import codecs
import re

from bevel.errors import BevelError

HEAD_BYTES = 4096

_IDENTIFIERS = {b"TFL3": "tflite", b"CIR0": "circle"}
_PYTORCH = "a PyTorch checkpoint, which holds no graph; export it with torch.onnx.export"
_NOT_MODELS = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the model; fetch it with 'git lfs pull'"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|\?xml[^>]*>\s*<(!doc|html))",
        "a web page (HTML), not a model; download the raw file",
    ),
    (rb"\s*<\?xml", "an XML document, not an ONNX, TFLite or Circle model"),
    (rb"PK\x03\x04.{26,300}?(data\.pkl|constants\.pkl|/version|/byteorder)", _PYTORCH),
    (rb"\x80[\x02-\x05].{0,12}l\xfc\x9cF\xf9 j\xa8P\x19", _PYTORCH),
    (
        rb"PK\x03\x04",
        "a ZIP archive, such as a PyTorch checkpoint or a bundle; unpack or export it",
    ),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint; export it to ONNX"),
    (rb".{4}\0{4}\{\s*\"", "a safetensors file, which holds weights and no graph"),
    (rb"GGUF", "a GGUF file, which Bevel does not read"),
    (rb"\x89HDF", "an HDF5 (Keras) file; convert it to ONNX or TFLite"),
    (rb"\x93NUMPY", "a NumPy array, not a model"),
    (rb"\x1f\x8b", "compressed with gzip; unpack it first"),
    (rb".{4}ORTM", "in ONNX Runtime's own .ort format; use the ONNX file that it was made from"),
]
_TEXT_FORMS = [
    (r"\{", "json"),
    (r"(ir_version|producer_\w+|domain|model_version|doc_string)\s*:", "textproto"),
    (r"(graph|opset_import|metadata_props)\s*:?\s*\{", "textproto"),
    (r"<|[\w\".]+\s*\(", "onnxtxt"),
]


def detect(head: bytes) -> str:
    """ "tflite", "circle", "onnx" or one of ONNX's text forms. Raises for what is no model."""
    if not head:
        raise BevelError("it is empty")
    if head[4:8] in _IDENTIFIERS:
        return _IDENTIFIERS[head[4:8]]
    for pattern, what in _NOT_MODELS:
        if re.match(pattern, head, re.DOTALL):
            raise BevelError(f"it is {what}")
    text = _as_text(head)
    if text is None:
        return "onnx"
    text = re.sub(r"(?m)^\s*#.*$", "", text).lstrip()
    for start, form in _TEXT_FORMS:
        if re.match(start, text):
            return form
    raise BevelError("it is text, and not an ONNX, TFLite or Circle model")


def _as_text(head: bytes) -> str | None:
    if re.search(rb"[\x00-\x08\x0e-\x1a]", head):
        return None
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return None
