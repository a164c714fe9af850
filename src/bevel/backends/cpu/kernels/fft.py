"""Stockham's fast Fourier transform, of as many lines at once as a vector has lanes.

A buffer holds a vector of real parts and then one of imaginary parts for each position. Each pass
reads one buffer and writes the other, so that the result needs no reordering.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bevel.graph import Array, DType
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import Vec, fma

_RADICES = (4, 2, 3, 5, 7, 11, 13)


@dataclass(frozen=True, eq=False)
class Complex:
    real: Vec
    imag: Vec

    @staticmethod
    def load(buffer: Pointer, place: Index, lanes: int) -> Complex:
        first = buffer + place * (2 * lanes)
        return Complex(first.load(lanes), (first + lanes).load(lanes))

    def store(self, buffer: Pointer, place: Index) -> None:
        first = buffer + place * (2 * self.real.lanes)
        first.store(self.real)
        (first + self.real.lanes).store(self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(fma(a, c, -(b * d)), fma(a, d, b * c))

    def scaled(self, factor: Vec | float) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)


def radices_of(length: int) -> tuple[int, ...] | None:
    """The passes of a transform, or None if its length has a large prime factor."""
    radices = []
    for radix in _RADICES:
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return tuple(radices) if length == 1 else None


def as_table(numbers: Array, dtype: DType) -> Array:
    return np.array(np.stack([numbers.real, numbers.imag], -1), dtype)


def roots_of_unity(length: int) -> Array:
    """Those on an axis are exact."""
    roots = np.exp(np.arange(length) * (-2j * np.pi / length))
    exact: Array = np.where(4 * np.arange(length) % length == 0, roots.round(), roots)
    return exact


def transform(
    k: Kernel, data: Pointer, spare: Pointer, roots: Pointer, radices: tuple[int, ...], lanes: int
) -> tuple[Pointer, Pointer]:
    """Gives the buffer that holds the result, and the other."""
    left, done = math.prod(radices), 1
    for radix in radices:
        left //= radix
        k.call(_pass, data, spare, roots, left, done, radix=radix, lanes=lanes, is_last=left == 1)
        data, spare, done = spare, data, done * radix
    return data, spare


def conjugate_product(k: Kernel, data: Pointer, table: Pointer, count: Vec, *, lanes: int) -> None:
    for place in k.range(count):
        product = Complex.load(data, place, lanes) * Complex.load(table, place, 1)
        product.conjugate().store(data, place)


def _pass(
    k: Kernel,
    source: Pointer,
    target: Pointer,
    roots: Pointer,
    left: Vec,
    done: Vec,
    *,
    radix: int,
    lanes: int,
    is_last: bool,
) -> None:
    """Splits each of `done` interleaved transforms into `radix`, of the length `left`."""
    for place in k.range(left):
        turns = [Complex.load(roots, place * done * part, 1) for part in range(radix)]
        for line in k.range(done):
            first = place * done + line
            terms = [Complex.load(source, first + left * done * n, lanes) for n in range(radix)]
            for part, total in enumerate(_butterfly(terms)):
                turned = total if is_last or not part else total * turns[part]
                turned.store(target, (place * radix + part) * done + line)


def _butterfly(terms: list[Complex]) -> list[Complex]:
    """The transform of a few terms. Of an odd number, mirrored frequencies share their products."""
    count, first = len(terms), terms[0]
    if count == 2:
        return [first + terms[1], first - terms[1]]
    if count == 4:
        (a, b), (c, d) = _butterfly(terms[::2]), _butterfly(terms[1::2])
        return [a + c, b + d.over_i(), a - c, b - d.over_i()]
    halves = range(1, count // 2 + 1)
    sums, differences = zip(*(_butterfly([terms[n], terms[-n]]) for n in halves), strict=True)
    results = [sum(sums, first)] * count
    for part in halves:
        angles = [math.tau * (part * n % count) / count for n in halves]
        even = sum(map(Complex.scaled, sums, map(math.cos, angles)), first)
        odd = reduce(Complex.__add__, map(Complex.scaled, differences, map(math.sin, angles)))
        results[part], results[-part] = even + odd.over_i(), even - odd.over_i()
    return results
