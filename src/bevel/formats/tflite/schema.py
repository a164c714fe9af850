"""The makers' generated schemas, and tables that belong to neither."""

from __future__ import annotations

import re
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from bevel.errors import BevelError, printable

IDENTIFIERS = {"tflite": b"TFL3", "circle": b"CIR0"}

_UNIONS = {
    "builtinOptions": "BuiltinOptions",
    "builtinOptions2": "BuiltinOptions2",
    "details": "QuantizationDetails",
    "arraySegments": "SparseIndexVector",
    "arrayIndices": "SparseIndexVector",
}
_TYPE_FIELDS = "outputType inDataType outDataType outType idxOutType keyDtype valueDtype"
_ENUMS = {
    "padding": "Padding",
    "fusedActivationFunction": "ActivationFunctionType",
    "weightsFormat": "FullyConnectedOptionsWeightsFormat",
    "quantizedBiasType": "TensorType",
    "Tensor.type": "TensorType",
    "VariantSubType.type": "TensorType",
    "MirrorPadOptions.mode": "MirrorPadMode",
    "kernelType": "LSTMKernelType",
    "combiner": "CombinerType",
    "reduceFunction": "ReduceWindowFunction",
    **dict.fromkeys(_TYPE_FIELDS.split(), "TensorType"),
}
_CIRCLE_SPELLINGS = {"adjointLhs": "adjX", "adjointRhs": "adjY"}


class Table(NamedTuple):
    """A flatbuffer table with snake_case fields, whose enums and unions go by name."""

    kind: str
    fields: dict[str, Any]

    def replaced(self, **fields: Any) -> Table:
        return Table(self.kind, {**self.fields, **fields})


def format_of(data: Any) -> str | None:
    return next((name for name, mark in IDENTIFIERS.items() if data[4:8] == mark), None)


class Schema:
    """Turns one format's generated objects into tables, and back."""

    def __init__(self, format: str) -> None:
        self.format = format
        self.title = "Circle" if format == "circle" else "TFLite"
        module = "circle_schema" if format == "circle" else "ai_edge_litert.schema_py_generated"
        try:
            self._module = import_module(module)
        except ImportError:
            raise BevelError(
                f"{self.title} files need the extra 'tflite': pip install 'bevel[tflite]'"
            ) from None
        self._members: dict[str, dict[str, int]] = {}
        self._names: dict[str, dict[int, str]] = {}

    def members(self, enum: str) -> dict[str, int]:
        if enum not in self._members:
            members = vars(self._generated(enum, enum)).items()
            self._members[enum] = {k: v for k, v in members if isinstance(v, int) and k[0] != "_"}
            self._names[enum] = {code: name for name, code in self._members[enum].items()}
        return self._members[enum]

    def name(self, enum: str, code: int) -> str:
        """A code newer than the schema is named for its format and number, like "tflite#250"."""
        self.members(enum)
        return self._names[enum].get(code) or f"{self.format}#{code}"

    def code(self, enum: str, name: str) -> int:
        if name in self.members(enum):
            return self.members(enum)[name]
        if re.fullmatch(rf"{self.format}#-?\d+", name):
            return int(name.partition("#")[2])
        raise BevelError(f"{self.title} has no {enum} {printable(name)}")

    def parse(self, data: Any) -> Table:
        model: Table = self._table(self._generated("Model", "ModelT").InitFromPackedBuf(data))
        return model

    def defaults(self, kind: str) -> dict[str, Any]:
        table: Table = self._table(self._new(kind))
        return table.fields

    def build(self, item: Any) -> Any:
        """The generated object for a table. What this schema cannot hold is refused by name."""
        if isinstance(item, list | tuple) and not isinstance(item, Table):
            return [self.build(element) for element in item]
        if not isinstance(item, Table):
            return item
        built = self._new(item.kind)
        slots = {_field_name(slot): slot for slot in vars(built)}
        for field, value in item.fields.items():
            slot = slots.get(field)
            if slot is None:
                if value is None or (isinstance(value, int) and value == 0):
                    continue
                raise BevelError(f"{self.title} has no field {item.kind}.{printable(field)}")
            enum = _enum_of(item.kind, slot)
            if enum and isinstance(value, str):
                value = self.code(enum, value)
            elif slot in _UNIONS and value is not None:
                setattr(built, f"{slot}Type", self.code(_UNIONS[slot], value.kind))
            setattr(built, slot, self.build(value))
        return built

    def _table(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self._table(element) for element in item]
        if not hasattr(item, "Pack"):
            return item
        kind, fields = type(item).__name__[:-1], {}
        for slot, value in vars(item).items():
            if slot.removesuffix("Type") in _UNIONS and slot not in _UNIONS:
                continue
            # StableHLO's `padding` is a vector.
            if (enum := _enum_of(kind, slot)) and isinstance(value, int):
                value = self.name(enum, value)
            elif slot in _UNIONS and value is None and (tag := getattr(item, f"{slot}Type")):
                member = self.name(_UNIONS[slot], tag)
                value = Table(member, {}) if "#" in member else None
            fields[_field_name(slot)] = self._table(value)
        return Table(kind, fields)

    def _new(self, kind: str) -> Any:
        generated = self._generated(kind, f"{kind}T")
        if generated is None:
            raise BevelError(f"the installed {self.title} schema has no table {printable(kind)}")
        return generated()

    def _generated(self, kind: str, name: str) -> Any:
        home = getattr(self._module.circle, kind, None) if self.format == "circle" else self._module
        return getattr(home, name, None)


@cache
def schema_of(format: str) -> Schema:
    return Schema(format)


def item_at(items: Any, index: int, what: str) -> Any:
    """An entry of one of the file's lists, at an index that the file gives."""
    count = 0 if items is None else len(items)
    if not 0 <= index < count:
        raise BevelError(f"{what} {index} is outside the file's table of {count}")
    return items[index]


def listed(vector: Any) -> list[Any]:
    """A vector field, which may be absent, as a list."""
    return [] if vector is None else vector.tolist() if hasattr(vector, "tolist") else list(vector)


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _enum_of(kind: str, slot: str) -> str | None:
    return _ENUMS.get(slot) or _ENUMS.get(f"{kind}.{slot}")


@cache
def _field_name(slot: str) -> str:
    return re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", _CIRCLE_SPELLINGS.get(slot, slot))
