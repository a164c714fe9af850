"""Time to load, select and save a long chain, and memory to cut a layer out of a large model.

python -m benchmarks.toolkit
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from onnx import TensorProto, helper

import bevel


def write_chain(path: Path, length: int) -> None:
    nodes = [
        helper.make_node(("Relu", "Neg")[i % 2], [f"v{i}"], [f"v{i + 1}"], f"n{i}")
        for i in range(length)
    ]
    onnx.save(_model(nodes, 4, []), path)


def write_layers(path: Path, count: int, width: int) -> None:
    """Square MatMuls, with their weights, all zero, in one sparse file."""
    size = 4 * width * width
    weights = []
    for i in range(count):
        weights.append(TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[width] * 2))
        weights[-1].data_location = TensorProto.EXTERNAL
        for key, value in {"location": "weights", "offset": i * size, "length": size}.items():
            weights[-1].external_data.add(key=key, value=str(value))
    nodes = [helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(count)]
    path.write_bytes(_model(nodes, width, weights).SerializeToString())
    with open(path.with_name("weights"), "wb") as file:
        file.truncate(count * size)


def _model(nodes: list[onnx.NodeProto], width: int, weights: list[TensorProto]) -> onnx.ModelProto:
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])
        for name in (nodes[0].input[0], nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, "g", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def cut_all_but_the_ends(source: Path, target: Path) -> None:
    model = bevel.load(source)
    bevel.select(model, ids=f"1-{len(model.graph) - 2}").save(target)


def peak_bytes_of_command(*arguments: object) -> int:
    """The most memory that a `bevel` command had resident, in a process of its own (Linux)."""
    program = (
        "import sys; from bevel.cli import main; assert main(sys.argv[1:]) == 0; "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return 1024 * int(subprocess.check_output(command).split()[-1])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        whole, part = Path(folder, "whole.onnx"), Path(folder, "part.onnx")
        for length in (1000, 25_000, 50_000, 100_000):
            write_chain(whole, length)
            start = time.process_time()
            cut_all_but_the_ends(whole, part)
            print(f"chain of {length:,} nodes: {time.process_time() - start:.2f} s of CPU")
        write_layers(whole, count=12, width=8192)
        peak = peak_bytes_of_command("select", whole, part, "--by_id", "5")
        print(f"a 268 MB layer of a 3.2 GB model: {peak / 1e6:.0f} MB at most")


if __name__ == "__main__":
    main()
