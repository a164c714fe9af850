"""Prints the lowest version that each of a user's requirements allows, for `make lowest`."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    names = ("tflite", "opencl", "onnxruntime", "generate")
    extras = (project["optional-dependencies"][name] for name in names)
    for requirements in (project["dependencies"], *extras):
        for requirement in requirements:
            print(re.sub(r">=([\d.]+).*", r"==\1", requirement))
