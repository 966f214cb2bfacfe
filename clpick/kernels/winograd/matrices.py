"""Winograd's transforms along one axis, computed exactly from interpolation points."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from itertools import combinations
from typing import NamedTuple

Table = tuple[tuple[Fraction, ...], ...]
Terms = list[tuple[Fraction, str]]

# Each with its negative, besides zero and infinity. 5/8 and 3/2 halve the error of the usual 1 and 2.
_POINTS = {4: ("1",), 6: ("5/8", "3/2"), 8: ("1", "2", "1/2"), 10: ("3/4", "4/3", "3/8", "8/3")}


class Transform(NamedTuple):
    """F(outputs, taps): y = output @ ((filter @ g) * (input @ d))."""

    input: Table
    filter: Table
    output: Table


@cache
def transform(outputs: int, taps: int) -> Transform:
    size = outputs + taps - 1
    if outputs == 1:  # nothing to save: multiply each tap, then add
        identity = tuple(tuple(Fraction(i == j) for j in range(size)) for i in range(size))
        return Transform(identity, identity, ((Fraction(1),) * size,))
    points = [Fraction(0), *(sign * Fraction(point) for point in _POINTS[size] for sign in (1, -1))]
    others = [[other for other in points if other != point] for point in points]
    scales = [math.prod(point - other for other in rest) for point, rest in zip(points, others, strict=True)]

    def powers(count: int, divisors: list[Fraction]) -> Table:
        at_infinity = tuple(Fraction(power == count - 1) for power in range(count))
        finite = zip(points, divisors, strict=True)
        return (*(tuple(point**power / divisor for power in range(count)) for point, divisor in finite), at_infinity)

    return Transform(
        tuple(_polynomial(roots, size) for roots in (*others, points)),
        powers(taps, [Fraction(scale) for scale in scales]),
        tuple(zip(*powers(outputs, [Fraction(1)] * len(points)), strict=True)),
    )


def _polynomial(roots: list[Fraction], length: int) -> tuple[Fraction, ...]:
    coefficients = [Fraction(1)] + [Fraction(0)] * (length - 1)
    for root in roots:
        coefficients = [
            lower - root * same for lower, same in zip([Fraction(0), *coefficients], coefficients, strict=False)
        ]
    return tuple(coefficients)


@cache
def amplification(outputs: int, taps: int) -> float:
    """How much more rounding error reaches the outputs than in a plain sum, for independent data."""
    of_input, of_filter, of_output = transform(outputs, taps)
    power = [sum(x * x for x in d) * sum(x * x for x in g) for d, g in zip(of_input, of_filter, strict=True)]
    return math.sqrt(sum(a * a * p for row in of_output for a, p in zip(row, power, strict=True)) / outputs / taps)


@cache
def statements(table: Table) -> tuple[tuple[str, Terms], ...]:
    """Assignments that give y0, y1, ... from x0, x1, ... Points come in pairs, so sums and differences are shared."""
    rows: list[Terms] = [[(value, f"x{j}") for j, value in enumerate(row) if value] for row in table]
    shared: list[tuple[str, Terms]] = []
    for j, k in _mirrored(tuple(zip(*table, strict=True))):
        shared += [(f"plus{j}", [(Fraction(1), f"x{j}"), (Fraction(1), f"x{k}")])]
        shared += [(f"minus{j}", [(Fraction(1), f"x{j}"), (Fraction(-1), f"x{k}")])]
        for terms, row in zip(rows, table, strict=True):
            terms[:] = [term for term in terms if term[1] not in (f"x{j}", f"x{k}")]
            if row[j]:
                terms.append((row[j], f"plus{j}" if row[j] == row[k] else f"minus{j}"))
    for i, k in [] if shared else _mirrored(table):
        shared += [(f"even{i}", [term for term in rows[i] if term in rows[k]])]
        shared += [(f"odd{i}", [term for term in rows[i] if term not in rows[k]])]
        rows[i], rows[k] = ([(Fraction(1), f"even{i}"), (Fraction(sign), f"odd{i}")] for sign in (1, -1))
    return (*shared, *((f"y{i}", terms) for i, terms in enumerate(rows)))


def _mirrored(vectors: Table) -> list[tuple[int, int]]:
    """Pairs that differ only in some signs, and are long enough for sharing to pay."""
    return [
        (i, k)
        for (i, one), (k, other) in combinations(enumerate(vectors), 2)
        if sum(map(bool, one)) > 2 and [*map(abs, one)] == [*map(abs, other)]
    ]


@cache
def operations(outputs: int, taps: int) -> tuple[int, int]:
    """Instructions in the input transform and in the output transform."""
    of_input, _, of_output = transform(outputs, taps)
    counts = [sum(len(terms) - 1 for _, terms in statements(table)) for table in (of_input, of_output)]
    return counts[0], counts[1]
