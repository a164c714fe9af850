"""Gives `Graph` and `Model` the rules and writers of later layers, imported on first use."""

import os
from collections.abc import Callable
from functools import cache

from bevel.graph import Graph, Model, Node
from bevel.graph.services import services
from bevel.system.interrupts import whole_imports


def link() -> None:
    services.define, services.infer_types, services.write = _define, _infer_types, _write


def _define(node: Node, literal_ports: list[int]) -> None:
    _definer()(node, literal_ports)


@cache
@whole_imports()
def _definer() -> Callable[[Node, list[int]], None]:
    from bevel.passes.editing import define_new

    return define_new


@whole_imports()
def _infer_types(graph: Graph, strict: bool) -> None:
    from bevel.passes.editing import infer_edited

    infer_edited(graph, strict)


@whole_imports()
def _write(model: Model, path: str | os.PathLike[str]) -> None:
    from bevel.formats import save

    save(model, path)
