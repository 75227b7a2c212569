"""Cubic B-splines whose knots follow the range of the rows, and convert exactly when it grows.

Knots lie at multiples of a power of two, the finest that covers the range in a given number of
pieces. A wider range can only drop every other knot and add more at the ends. So over the old
range each new B-spline is a sum of old ones, and a summary of the rows converts without them.
The bases and their penalties are the P-splines of Eilers and Marx (1996).

A skewed input, such as an income or a count, has nearly all its rows in the piece next to zero. So
a curve has more knots there, at a half, a quarter, an eighth ... of the spacing. Doubling the
spacing only drops the finest of those, so they convert exactly too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

# The least and the greatest value learned, each moved out to a coarse knot of the curve.
Span: TypeAlias = tuple[float, float]

# The most pieces between a curve's coarse knots.
CURVE_PIECES = 24
# Knots any closer, beside their distance from zero, would tell apart mere rounding errors.
_MOST_SPACINGS_FROM_ZERO = 2**40
_LEAST_EXPONENT = -900


@dataclass(frozen=True)
class Knots:
    """Even knots, and the cubic B-splines on them, which run straight past the ends.

    Attributes:
        start: The first knot.
        spacing: A power of two.
        pieces: One less than the knots.
        is_point: Whether all the rows so far lie at `start`, so that the spacing means nothing.
        octaves: How many `scales` there are on each side of zero that the span reaches.
    """

    start: float
    spacing: float
    pieces: int
    is_point: bool = False
    octaves: int = 0

    @classmethod
    def over(cls, span: Span | None, most_pieces: int, octaves: int = 0) -> "Knots":
        """The finest knots that cover the span. They are the same for the span that they cover."""
        low, high = span or (0.0, 0.0)
        if low == high:
            return cls(low, 1.0, 1, is_point=True)
        exponent = max(math.frexp(high - low)[1] - most_pieces.bit_length() - 1, _LEAST_EXPONENT)
        while True:
            spacing = math.ldexp(1.0, exponent)
            first, last = int(low // spacing), -int(-high // spacing)
            if last - first <= most_pieces and max(-first, last) <= _MOST_SPACINGS_FROM_ZERO:
                return cls(first * spacing, spacing, last - first, octaves=octaves)
            exponent += 1

    @property
    def splines(self) -> int:
        """How many B-splines there are. They are the first columns, and they sum to one."""
        return self.pieces + 3

    @cached_property
    def scales(self) -> tuple[tuple[float, float], ...]:
        """For each further column, from left to right, a scale t and a reach r.

        The column is the falling half of the B-spline with knots at 0, t and 2t. It is level on
        the other side of zero, and straight from r times t, where either it or the span ends.
        """
        low, high = self.span
        if not low <= 0 <= high:
            return ()
        widths = [math.ldexp(self.spacing, -octave) for octave in range(self.octaves)]
        left = [(-width, min(-low / width, 2.0)) for width in widths if low]
        return (*left, *((width, min(high / width, 2.0)) for width in widths[::-1] if high))

    @property
    def size(self) -> int:
        """How many columns there are."""
        return self.splines + len(self.scales)

    @property
    def span(self) -> Span:
        return self.start, self.start + (0 if self.is_point else self.pieces * self.spacing)

    def basis(self, x: np.ndarray) -> np.ndarray:
        """A row for each value, with all the columns."""
        x = np.asarray(x, dtype=float)[..., None]
        scales, reaches = np.reshape(self.scales, (-1, 2)).T
        splines = _spline((x - self.start) / self.spacing, self.pieces, np.arange(self.splines) - 1)
        return np.concatenate([splines, _spline(x / scales, reaches, 0)], axis=-1)

    @lru_cache(maxsize=64)  # noqa: B019
    def conversion_to(self, wider: "Knots") -> np.ndarray:
        """The matrix M for which `wider.basis(x) == self.basis(x) @ M` at every x in the span."""
        if self == wider:
            return np.eye(self.size)
        if self.is_point:
            # B-splines sum to one.
            return np.tile(wider.basis(np.array(self.start)), (self.size, 1))
        ratio, places = self.spacing / wider.spacing, np.arange(self.splines) - 1
        middles = (self.start - wider.start) / wider.spacing + ratio * places
        far, near = _distances(middles[:, None] - (np.arange(wider.splines) - 1))
        matrix = np.zeros((self.size, wider.size))
        matrix[: self.splines, : wider.splines] = _coefficient(far, near, ratio)
        column_of = {scale: column for column, (scale, _) in enumerate(self.scales, self.splines)}
        for column, (scale, _) in enumerate(wider.scales, wider.splines):
            if scale in column_of:
                matrix[column_of[scale], column] = 1.0
            else:
                matrix[:, column] = self._half_spline(scale, column_of)
        return matrix

    def _half_spline(self, scale: float, column_of: dict[float, int]) -> np.ndarray:
        """A wider basis's column of this scale, as a sum of these columns."""
        middles = (self.start + self.spacing * (np.arange(self.splines) - 1)) / scale
        ratio, first = self.spacing / abs(scale), math.copysign(self.spacing, scale)
        coefficients = np.zeros(self.size)
        if max(end / scale for end in self.span) <= 0:
            coefficients[: self.splines] = 2 / 3
        elif ratio <= 1 and first not in column_of:
            coefficients[: self.splines] = _coefficient(*_distances(middles), ratio)
        elif ratio <= 1:
            # Its second derivative jumps at zero. Less this much of the widest half here, it is
            # an ordinary spline, which is level as far as the knot at zero.
            coefficients[column_of[first]] = share = ratio**2
            whole = _coefficient(*_distances(middles), ratio)
            coefficients[: self.splines] = np.where(middles > 0, whole, 2 / 3 * (1 - share))
        return coefficients


def _spline(position: np.ndarray, end: float | np.ndarray, middle: int | np.ndarray) -> np.ndarray:
    """The B-spline with this middle knot, which runs straight below 0 and past the end."""
    inside = position.clip(0, end)
    far, near = _distances(inside - middle)
    slope = np.sign(middle - inside) * (far**2 - 4 * near**2) / 2
    return np.asarray((far**3 - 4 * near**3) / 6 + slope * (position - inside))


def _coefficient(far: np.ndarray, near: np.ndarray, ratio: float) -> np.ndarray:
    """That of a B-spline in one that is 1 / `ratio` times as wide: f - h² f'' / 6 at its middle."""
    return np.asarray((far**3 - 4 * near**3 - ratio**2 * (far - 4 * near)) / 6)


def _distances(offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far within two knots of a B-spline's middle one an offset is, and how far within one."""
    return np.maximum(2 - abs(offset), 0), np.maximum(1 - abs(offset), 0)


def covering(span: Span | None, low: float, high: float) -> Span:
    """The span of a curve that has learned rows in `span`, and others from `low` to `high`."""
    if span is not None:
        low, high = min(low, span[0]), max(high, span[1])
    # Adding zero turns -0.0 into 0.0, so that every route saves the same bytes.
    return Knots.over((low + 0.0, high + 0.0), CURVE_PIECES).span


def changes_of_span(span: Span | None, values: np.ndarray) -> Iterator[tuple[int, Span]]:
    """Each row at which the span grows as the values are learned in turn, with the new span."""
    highs = np.maximum.accumulate(np.fmax(values, -np.inf))
    negated_lows = np.maximum.accumulate(np.fmax(-values, -np.inf))
    while True:
        low, high = span or (np.inf, -np.inf)
        row = int(min(highs.searchsorted(high, "right"), negated_lows.searchsorted(-low, "right")))
        if row == len(values):
            return
        span = covering(span, float(values[row]), float(values[row]))
        yield row, span
