"""Small models of one operator each, read from `operators.txt` and `control_flow.txt`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from benchmarks.feeds import Feeds

_HEADER = '<ir_version: 10, opset_import: ["": {}, "com.microsoft": 1]>'
_OPSET = 21
_LINE = re.compile(r"([\w. ]+?) *(<.*>)? *(?:-> (\d+))? *: *(.*)")
_INPUT = re.compile(r"(=)?(\w+)(?:\[(.*)\])?(?:@(.+)\.\.(.+)|\{(.*)\})?")


@dataclass(frozen=True)
class Case:
    """A whole `graph`, or else one node of `operator`."""

    operator: str
    attributes: str = ""
    inputs: str = ""
    outputs: int = 1
    graph: str = ""

    def build(self) -> tuple[onnx.ModelProto, Feeds]:
        if self.graph:
            model = onnx.parser.parse_model(_HEADER.format(_OPSET) + self.graph)
            fed = re.findall(r"(\w+\[[\d,]*\]) (\w+)", self.graph.partition("=>")[0])
            return model, {name: _array(word, seed) for seed, (word, name) in enumerate(fed)}
        words = self.inputs.split()
        names = ["" if word == "_" else f"x{index}" for index, word in enumerate(words)]
        results = [f"y{index}" for index in range(self.outputs)]
        node = f"{', '.join(results)} = {self.operator}{self.attributes}(x)"
        header = _HEADER.format(_opset_of(self.operator))
        model = onnx.parser.parse_model(f"{header} case () => () {{ {node} }}")
        graph, feeds = model.graph, {}
        graph.node[0].input[:] = names
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
        for seed, (name, word) in enumerate(zip(names, words, strict=True)):
            if not name:
                continue
            tensor = onnx.numpy_helper.from_array(array := _array(word, seed), name)
            if word.startswith("=") or word.endswith("}"):
                graph.initializer.append(tensor)
            else:
                feeds[name] = array
                declared = onnx.helper.make_tensor_value_info(name, tensor.data_type, array.shape)
                graph.input.append(declared)
        return model, feeds


def all_cases() -> Iterator[Case]:
    for line in filter(None, re.sub(r"\n +", " ", _text("operators.txt")).splitlines()):
        match = _LINE.fullmatch(line)
        assert match, line
        operators, attributes, outputs, choices = match.groups("")
        for operator in operators.split():
            for inputs in choices.split(";"):
                yield Case(operator, attributes, inputs.strip(), int(outputs or 1))
    for graph in _text("control_flow.txt").strip().split("\n\n"):
        yield Case(graph.split()[0], graph=graph)


def _opset_of(operator: str) -> int:
    """The usual one, or the first that has a newer operator."""
    later = range(_OPSET, onnx.defs.onnx_opset_version() + 1)
    return next((opset for opset in later if onnx.defs.has(operator, opset)), _OPSET)


def _text(name: str) -> str:
    return re.sub(r"(?m)^#.*\n", "", Path(__file__).with_name(name).read_text())


def _array(word: str, seed: int) -> np.ndarray:
    match = _INPUT.fullmatch(word)
    assert match, word
    _, kind, sizes, low, high, elements = match.groups("")
    dtype = np.dtype({"float": "float32"}.get(kind, kind))
    shape, random = [int(size) for size in sizes.split(",") if size], np.random.default_rng(seed)
    if elements:
        return np.array(list(map(float, elements.split(",")))).astype(dtype).reshape(shape)
    if dtype.kind != "f":
        top = 2 if dtype.kind == "b" else int(high or 8)
        return random.integers(int(low or 0), top, shape).astype(dtype)
    drawn = random.uniform(float(low), float(high), shape) if low else random.normal(size=shape)
    return drawn.astype(dtype)
