"""The C header. Whatever comes from the model is written as a string literal, even in comments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from bevel.backends.cpu.schedule import ANY_THREADS
from bevel.dims import Evaluator, Expr
from bevel.errors import BevelError, quoted
from bevel.export.binding import Image
from bevel.export.handle import STATUSES
from bevel.export.interface import MOST_THREADS
from bevel.graph import TensorType

# The keywords of C and C++, the names that the header itself uses, and those whose functions the C
# library has already.
_RESERVED = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
    char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile wchar_t while xor xor_eq int64_t main linux unix std NULL epoll memfd
    pthread thrd timer timerfd tss"""
_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t, 0 or 1"}

_TEMPLATE = """\
/* The model {net}, exported by Bevel for {target} on {system}. Link it with {object}{libraries}.
 *
 * Tensors are dense and in row-major order, and go by position.
 *
{ports}
 */
#ifndef {NET}_BEVEL_H
#define {NET}_BEVEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{macros}

/* What {net}_reshape and {net}_invoke return. A handle stays usable after any of these. */
enum {{
{statuses}
}};

/* One thread may use a handle at a time. Handles share only the weights, which never change. */
typedef struct {net} {net};

/* Starts a handle that computes on 1 to {most_threads} threads, the caller's included.
 * NULL on failure, as when the processor lacks the instructions of {target}. */
{net} *{net}_create(int threads);

/* Takes the dims of each input, and sets aside all the memory that runs at those shapes need.
 * A scalar's entry is not read, and that of an input with no free dim may be NULL. If no input has
 * one, this need not be called. After a failure, {net}_invoke fails until it has succeeded. */
int {net}_reshape({net} *handle, const int64_t *const shapes[]);

/* Runs the model on the elements of each input. It allocates nothing. */
int {net}_invoke({net} *handle, const void *const inputs[]);

/* The elements of an output, and its rank and dims where those pointers are not NULL. They last
 * until the next {net}_reshape or {net}_invoke, so copy an output to feed it back. NULL if there is
 * no such output, or if the later of those two calls was not a successful {net}_invoke. */
const void *{net}_output(const {net} *handle, int index, int *rank, const int64_t **shape);

/* Why the last {net}_reshape or {net}_invoke failed, in UTF-8, or "" if it did not. With NULL, why
 * {net}_create last failed in this process. */
const char *{net}_error(const {net} *handle);

/* Joins the handle's threads and frees its memory. NULL is allowed. */
void {net}_destroy({net} *handle);

#ifdef __cplusplus
}}
#endif

#endif
"""


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,99}", name):
        raise BevelError(
            f"the name {quoted(name)} must be a letter and then up to 99 letters, digits or '_'"
        )
    if name in _RESERVED.split():
        raise BevelError(f"the name {quoted(name)} already has a meaning in C or C++")


def header_text(image: Image, name: str, target: str, system: str, object_name: str) -> str:
    compiled, upper = image.compiled, name.upper()
    inputs = [(port, [type]) for port, type in compiled.inputs.items()]
    outputs = [
        (port, compiled.output_types(port)[: compiled.usual_count]) for port in compiled.outputs
    ]
    sides = {"INPUT": inputs, "OUTPUT": outputs}
    macros = [*_positions(upper, sides), *_arena(upper, image)]
    ports = [line for side, listed in sides.items() for line in _described(side, listed)]
    if compiled.variables:
        ports += [
            "",
            "A handle carries the model's variables from each run that succeeds to the next.",
        ]
    return _TEMPLATE.format(
        net=name,
        NET=upper,
        target=target,
        system=system,
        object=object_name,
        libraries=" -lm -pthread" if system == "linux" else "",
        ports="\n".join(f" * {line}".rstrip() for line in ports),
        macros="\n".join(macros),
        statuses=",\n".join(
            f"    /* {meaning}. */\n    {upper}_{status} = {number}"
            for number, (status, meaning) in enumerate(STATUSES.items())
        ),
        most_threads=MOST_THREADS,
    )


def arena_bytes(image: Image) -> tuple[int, int] | None:
    """What a frozen model's tensors take on one thread, and the most that each other one adds."""
    if not image.compiled.is_frozen:
        return None
    evaluate = Evaluator(size for need in image.needs for size in need)
    needs = (evaluate({ANY_THREADS.args[0]: 1 + more}) for more in range(MOST_THREADS))
    first, *others = (sum(sizes[::2]) + max(sizes[1::2]) for sizes in needs)
    return first, max(0, *(-((first - size) // more) for more, size in enumerate(others, 1)))


def _literal(text: str) -> str:
    """With no quote, backslash, trigraph or star, it can end neither a string nor a comment."""
    safe = re.sub(
        rb'[^ -~]|["\\?*]', lambda m: b"\\%03o" % m[0][0], text.encode(errors="backslashreplace")
    )
    return f'"{safe.decode()}"'


def _described(side: str, ports: Sequence[tuple[str, list[TensorType]]]) -> Iterator[str]:
    for position, (name, types) in enumerate(ports):
        dtype = str(types[0].dtype)
        c_type = _C_TYPES.get(
            dtype, f"{dtype}_t" if re.fullmatch(r"u?int\d\d|u?int8", dtype) else dtype
        )
        shapes = " or ".join(dict.fromkeys(map(_shape, types)))
        yield f"{side.capitalize()} {position}: {_literal(name)}, {c_type}, {shapes}"


def _shape(type: TensorType) -> str:
    dims = (_literal(str(dim)) if isinstance(dim, Expr) else str(dim) for dim in type.shape or ())
    return f"[{', '.join(dims)}]"


def _positions(upper: str, sides: Mapping[str, Sequence[tuple[str, object]]]) -> Iterator[str]:
    yield "/* How many inputs and outputs there are, and the position of each. */"
    for side, ports in sides.items():
        yield f"#define {upper}_{side}S {len(ports)}"
        taken = set()
        for position, (name, _) in enumerate(ports):
            word = "_".join(re.findall("[A-Za-z0-9]+", name[:100])).upper() or str(position)
            while word in taken:
                word += f"_{position}"
            taken.add(word)
            yield f"#define {upper}_{side}_{word} {position}"


def _arena(upper: str, image: Image) -> Iterator[str]:
    if sizes := arena_bytes(image):
        yield "\n/* The bytes of a handle's tensors, outputs included, on one thread; the"
        yield " * most that each further thread adds; and those of the handle itself. */"
        yield f"#define {upper}_ARENA_BYTES {sizes[0]}"
        yield f"#define {upper}_ARENA_BYTES_PER_THREAD {sizes[1]}"
        yield f"#define {upper}_HANDLE_BYTES {image.word_count * 8}"
