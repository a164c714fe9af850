"""Limits on what a model or feed may ask for, each adjustable through the environment."""

import os
from dataclasses import dataclass

from bevel.errors import BevelError, quoted


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if not text:
            return self.default
        if not text.strip().isdecimal():
            raise BevelError(f"{self.variable} must be a whole number, not {quoted(text)}")
        return int(text)

    def check(self, amount: int, what: str) -> None:
        if amount > self.value:
            raise BevelError(
                f"{what} is {amount:,}, over the limit of {self.value:,}; "
                f"set {self.variable} to raise it"
            )


NESTING_DEPTH = Limit("BEVEL_MAX_NESTING", 32)
FOLDED_BYTES = Limit("BEVEL_MAX_FOLDED_BYTES", 1 << 30)
ARENA_BYTES = Limit("BEVEL_MAX_ARENA_BYTES", 16 << 30)
