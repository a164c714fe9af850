"""Finding the nodes, values and bodies that a user means by ids, names and globs."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from numbers import Integral
from typing import Any, TypeAlias

from bevel.errors import BevelError, near_matches, printable, quoted
from bevel.graph import Graph, Node, Value, node_ids, present, scopes, walk

Ids: TypeAlias = str | int | Iterable[str | int]
Names: TypeAlias = str | Iterable[str]

_MOST_LISTED = 6


class NotFound(BevelError):
    """A name that this graph lacks, though one of its bodies may have it."""


def one_or_many(items: Any) -> Iterable[Any]:
    return items if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def is_ids(item: object) -> bool:
    """Whether an item that may be either is written as ids, and not as a name."""
    if isinstance(item, str):
        return re.fullmatch(r"[\s,-]*[0-9][0-9\s,-]*", item) is not None
    return not isinstance(item, Node | Value)


def parse_ids(text: str, count: int) -> list[int]:
    """Reads "1-3,5", for a graph of `count` nodes. Ranges are inclusive."""
    spans = []
    for item in re.split(r"\s*,\s*|\s+", re.sub(r"\s*-\s*", "-", text.strip())):
        span = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", item)
        if span is None:
            what = f"{quoted(item)} is not an id or a range" if item else "an id is missing"
            raise BevelError(f"{what}; write ids as in 1-3,5")
        first, last = (digits.lstrip("0") or "0" for digits in (span[1], span[2] or span[1]))
        if (len(first), first) > (len(last), last):
            raise BevelError(f"the range {item[:40]} runs backwards; put the lower id first")
        spans.append((_checked_id(first, count), _checked_id(last, count)))
    ids: list[int] = []
    for low, high in sorted(spans):
        ids.extend(range(max(low, ids[-1] + 1 if ids else 0), high + 1))
    return ids


def _checked_id(digits: str, count: int) -> int:
    if len(digits) > 18 or int(digits) >= count:
        have = f"the ids are 0 to {count - 1}" if count else "the graph has no nodes"
        raise BevelError(f"there is no node {digits[:40]}: {have}")
    return int(digits)


def find_nodes(graph: Graph, *, ids: Ids | None = None, names: Names | None = None) -> list[Node]:
    """The nodes with any of these ids or names, in order. Each id and name must find one."""
    found: set[Node] = set()
    if ids is not None:
        found.update(_by_ids(graph, ids))
    if names is not None:
        found.update(_by_names(graph, names))
    return [node for node in graph if node in found]


def _by_ids(graph: Graph, ids: Ids) -> Iterator[Node]:
    nodes = {id: node for node, id in node_ids(graph).items()}
    count = max(nodes, default=-1) + 1
    for item in one_or_many(ids):
        if isinstance(item, bool) or not isinstance(item, str | Integral):
            raise BevelError(f"{item!r} is not an id")
        matched = [nodes[id] for id in parse_ids(str(item), count) if id in nodes]
        if not matched:
            raise BevelError(f"node {item} has been erased")
        yield from matched


def _by_names(graph: Graph, names: Names) -> Iterator[Node]:
    index: defaultdict[str, list[Node]] = defaultdict(list)
    for node in graph:
        for name in _names_of(node):
            index[name].append(node)
    # A name of the file's own wins over a module path that is spelled the same.
    for node in [n for n in graph if n.module_path and n.module_path not in index]:
        index[node.module_path].append(node)
    for pattern in _split_names(names, index):
        if pattern not in index:
            if pattern in graph.values:
                raise NotFound(f"{quoted(pattern)} is an input or a weight, which no node makes")
            if module := [node for node in graph if node.module_path.startswith(f"{pattern}.")]:
                yield from module
                continue
        for name in _matching(pattern, index, "node or node output", graph):
            yield from index[name]


def find_values(graph: Graph, names: Names) -> list[Value]:
    """Values by name or glob, in the order given. A node's name stands for its outputs."""
    index = {node.name: present(node.outputs) for node in graph if node.name}
    index.update((name, [value]) for name, value in graph.values.items())
    patterns = _split_names(names, index)
    matched = (name for p in patterns for name in _matching(p, index, "value", graph))
    return list(dict.fromkeys(value for name in matched for value in index[name]))


def _split_names(names: Names, known: Container[str]) -> list[str]:
    """Splits at commas, except in a name that has one."""
    split = []
    for item in one_or_many(names):
        if isinstance(item, Node | Value):
            item = next(_names_of(item), "") if isinstance(item, Node) else item.name
        if not isinstance(item, str):
            raise BevelError(f"{item!r} is not a name")
        pieces = item.split(",")
        while pieces:
            joined = (
                n for n in range(min(len(pieces), 16), 1, -1) if ",".join(pieces[:n]) in known
            )
            count = next(joined, 1)
            name, pieces = ",".join(pieces[:count]), pieces[count:]
            split.append(name if name in known else name.strip())
    return split


def _names_of(node: Node) -> Iterator[str]:
    return filter(None, (node.name, *(value.name for value in present(node.outputs))))


def _matching(pattern: str, names: Iterable[str], what: str, graph: Graph) -> list[str]:
    if pattern in names:
        return [pattern]
    if not pattern:
        raise BevelError("a name is empty")
    is_glob = any(sign in pattern for sign in "*?[")
    matched = list(filter(re.compile(fnmatch.translate(pattern)).match, names)) if is_glob else []
    if not matched:
        everywhere = (name for node in walk(graph) for name in _names_of(node))
        hint = near_matches(pattern.strip("*"), [*names, *everywhere])
        raise NotFound(f"no {what} {'matches' if is_glob else 'is named'} {quoted(pattern)}{hint}")
    return matched


def find_body(graph: Graph, within: str | int | Iterable[str | int]) -> Graph:
    """The body at "3/then_branch/7/body". A node is given by id or name, and a body by its
    attribute, which may be shortened to "then" or left out for a node that has only one.

    A body's own name will do too, or a path that starts at a nested node's name.
    """
    path = "/".join(map(str, one_or_many(within))).strip()
    places = {body: scope for scope, body in scopes(graph) if scope}
    found = list(_follow(graph, path, by_id=True))
    found = found or [inner for body in places for inner in _follow(body, path, by_id=False)]
    found = list(dict.fromkeys(found or [body for body in places if body.name == path]))
    if len(found) == 1:
        return found[0]
    if not places:
        raise BevelError(f"there is no body {quoted(path)}: the model has no branches or loops")
    trouble = "names more than one body" if found else "names no body"
    raise BevelError(
        f"{quoted(path)} {trouble}; choose {listed(places[b] for b in found or places)}"
    )


def _follow(graph: Graph, path: str, *, by_id: bool) -> Iterator[Graph]:
    for node, id in node_ids(graph).items():
        bodies = node.bodies
        for head in (*([str(id)] if by_id else []), *_names_of(node)) if bodies else ():
            rest = _after(head, path)
            if rest == "":
                yield from bodies.values()
            for name, body in bodies.items() if rest else ():
                for spelling in {name, re.sub(r"_(branch|subgraph.*)$", "", name)}:
                    deeper = _after(spelling, rest or "")
                    if deeper is not None:
                        yield from _follow(body, deeper, by_id=True) if deeper else [body]


def _after(head: str, path: str) -> str | None:
    """What follows the path's first step, if that is `head`."""
    rest = path.removeprefix(head)
    return rest[1:] if rest != path and rest[:1] in ("", "/", ":", ".") else None


def listed(scopes: Iterable[str]) -> str:
    places = [printable(scope) for scope in scopes]
    more = f" or {len(places) - _MOST_LISTED} more" if len(places) > _MOST_LISTED else ""
    return f"one of {', '.join(places[:_MOST_LISTED])}{more}"
