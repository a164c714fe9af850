"""Gives `Graph` and `Model` the rules and writers of later layers, imported on first use."""

import os

from bevel.graph import Graph, Model, Node
from bevel.graph.services import services


def link() -> None:
    services.define, services.infer_types, services.write = _define, _infer_types, _write


def _define(node: Node) -> None:
    from bevel.passes.ranks import define_with_bodies

    define_with_bodies(node)


def _infer_types(graph: Graph, strict: bool) -> None:
    from bevel.passes.ranks import infer_with_ranks

    infer_with_ranks(graph, strict)


def _write(model: Model, path: str | os.PathLike[str]) -> None:
    from bevel.formats import save

    save(model, path)
