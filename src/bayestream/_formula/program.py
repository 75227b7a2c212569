"""Compiles a design's blocks into the register program that the expansion kernel runs."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from bayestream._formula import expansion
from bayestream._formula.expansion import Program
from bayestream._formula.expressions import ELEMENTARY, Atom, Expression, columns_in
from bayestream._formula.inputs import Inputs
from bayestream._formula.knots import Knots
from bayestream._formula.layout import Block, Levels
from bayestream._jit.vectors import LANES

_OPERATIONS = {
    "+": expansion.ADD,
    "-": expansion.SUBTRACT,
    "*": expansion.MULTIPLY,
    "/": expansion.DIVIDE,
    "^": expansion.POWER,
    "<": expansion.LESS,
    "<=": expansion.AT_MOST,
    "==": expansion.EQUAL,
    "!=": expansion.UNEQUAL,
    **{name: getattr(expansion, name.upper()) for name in (*ELEMENTARY, "min", "max", "turns")},
}
_MIRRORED = {">": "<", ">=": "<="}


class Compiler:
    """Gives each distinct calculation one register.

    Args:
        inputs: What the first registers hold.
        learning: Whether the raw target and the weight follow them.
    """

    def __init__(self, inputs: Inputs, learning: bool) -> None:
        self._inputs = inputs
        self._positions = dict(inputs.positions)
        self._count = len(inputs) + 2 * learning
        # Registers that hold NaN in a sound row, since they stem from an input that may be missing.
        self._optional = set(inputs.optional)
        self._constants: list[float] = []
        self._instructions: list[tuple[int, ...]] = []
        self._known: dict[tuple[float, ...], int] = {}
        self._serves = expansion.INPUTS

    def _register(self, key: tuple[float, ...], value: float = 0.0) -> int:
        if key not in self._known:
            self._known[key] = self._count + len(self._constants)
            self._constants.append(value)
        return self._known[key]

    def _constant(self, value: float) -> int:
        return self._register((value,), value)

    def _emit(self, operation: int, left: int, right: int, number: int = 0) -> int:
        key = (operation, left, right, number)
        if key not in self._known:
            result, serves = self._register(key), self._serves
            if left in self._optional or right in self._optional:
                serves = expansion.UNWATCHED
                if operation not in (expansion.MISSING, expansion.BLANKED):
                    self._optional.add(result)
            self._instructions.append((operation, result, left, right, number, serves))
        return self._known[key]

    def _expression(self, expression: Expression) -> int:
        if expression in self._positions:
            return self._positions[expression]
        head, *parts = expression
        if head in _MIRRORED:
            return self._expression((_MIRRORED[head], parts[1], parts[0]))
        if head == "number":
            return self._constant(parts[0])
        if head == "negative":
            return self._expression(("*", ("number", -1.0), parts[0]))
        operands = [self._expression(part) for part in parts]
        return self._emit(_OPERATIONS[head], operands[0], operands[-1])

    def _missing(self, expression: Expression) -> int:
        """The register that is 1 where the expression lacks a value that it may lack."""
        sources = (self._positions["column", name] for name in columns_in(expression))
        optional = sorted(self._optional.intersection(sources))
        result, *others = (self._emit(expansion.MISSING, source, source) for source in optional)
        for other in others:
            result = self._emit(expansion.MAX, result, other)
        return result

    def _blanked(self, register: int, expression: Expression) -> int:
        """A function of the expression, with 0 where the expression is missing."""
        if register not in self._optional:
            return register
        return self._emit(expansion.BLANKED, register, self._missing(expression))

    def _atom(self, atom: Atom) -> int:
        if atom.shape == "missing":
            return self._missing(atom.argument)
        return self._blanked(self._shape(atom), atom.argument)

    def _shape(self, atom: Atom) -> int:
        if atom.shape == "plain":
            return self._expression(atom.argument)
        if atom.shape in ("sin", "cos"):
            turns = ("turns", atom.argument, ("number", atom.parameters[0]))
            return self._expression((atom.shape, ("*", ("number", math.tau * atom.number), turns)))
        lower, upper, count = atom.parameters
        pieces = count - 3 if atom.shape == "spline" else count - 1
        spacing = ("number", (upper - lower) / pieces)
        position = ("/", ("-", atom.argument, ("number", lower)), spacing)
        if atom.shape == "spline":
            operands = self._expression(position), self._constant(pieces)
            return self._emit(expansion.SPLINE, *operands, atom.number - 1)
        distance = ("-", position, ("number", atom.number - 1.0))
        return self._expression(("exp", ("*", ("number", -0.5), ("*", distance, distance))))

    def _splines(self, argument: Expression, knots: Knots) -> tuple[int, list[int]]:
        """The registers of the first B-spline that is not zero, and of those four values."""
        start, spacing = ("number", knots.start), ("number", knots.spacing)
        position = self._expression(("/", ("-", argument, start), spacing))
        piece = self._emit(expansion.PIECE, position, self._constant(knots.pieces))
        within, one = self._emit(expansion.SUBTRACT, position, piece), self._constant(1.0)
        values = [self._emit(expansion.SPLINE, within, one, number) for number in range(4)]
        return self._blanked(piece, argument), [self._blanked(at, argument) for at in values]

    def _half_spline(self, argument: Expression, scale: float, reach: float) -> int:
        position = self._expression(("*", argument, ("number", 1 / scale)))
        value = self._emit(expansion.SPLINE, position, self._constant(reach), 1)
        return self._blanked(value, argument)

    def _picker(self, codes: Sequence[int], counts: Sequence[int]) -> int | None:
        """The register of the position that these codes have in an array of this shape."""
        picker = None
        for code, count in zip(codes, counts, strict=True):
            if picker is not None:
                scaled = self._emit(expansion.MULTIPLY, picker, self._constant(count))
                code = self._emit(expansion.ADD, scaled, code)
            picker = code
        return picker

    def _product(self, registers: Sequence[int]) -> int:
        value = registers[0] if registers else self._constant(1.0)
        for register in registers[1:]:
            value = self._emit(expansion.MULTIPLY, value, register)
        return value

    def _outputs(self, block: Block, levels: Levels) -> Iterator[tuple[int, int, int | None]]:
        """For each of a row's values in the block: a column, its register, and an offset's.

        The offset, if there is one, moves it from that column to its level's or its piece's.
        """
        atoms = [
            self._atom(atom)
            for atom, power in block.powers.items()
            for _ in range(power * (atom.shape != "smooth"))
        ]
        arguments = block.smooth.argument[1:] if block.smooth else ()
        splines = [self._splines(*pair) for pair in zip(arguments, block.knots, strict=True)]
        codes = [self._inputs.position_of_codes(category) for category in block.categories]
        picker = self._picker(codes + [piece for piece, _ in splines], block.shape(levels))
        for numbers in itertools.product(range(4), repeat=len(splines)):
            values = [four[number] for (_, four), number in zip(splines, numbers, strict=True)]
            column = numbers[0] * block.knots[1].size + numbers[1] if numbers[1:] else sum(numbers)
            yield column, self._product(atoms + values), picker
        if len(block.knots) == 1:
            knots = block.knots[0]
            picker = self._picker([*codes, self._constant(0.0)], block.shape(levels))
            for column, scale in enumerate(knots.scales, knots.splines):
                value = self._half_spline(arguments[0], *scale)
                yield column, self._product([*atoms, value]), picker

    def compile(
        self,
        blocks: Sequence[Block],
        levels: Levels,
        target: tuple[str, Expression] | None = None,
    ) -> Program:
        """The program that writes the blocks side by side, and then the target.

        Args:
            blocks: In the order of the matrix.
            levels: Each category's levels.
            target: The name by which its expression knows the raw target, and that expression.
        """
        plain: dict[int, int] = {}
        levelled, size, needed = [], 0, len(self._inputs)
        for block in blocks:
            for column, value, picker in self._outputs(block, levels):
                if picker is None:
                    plain[size] = value
                else:
                    levelled.append((size + column, value, picker))
            size += block.size(levels)
        if target:
            self._serves = expansion.TARGET
            self._positions["column", target[0]] = needed
            plain[size] = self._expression(target[1])
        watched = set(range(self._count)) - set(plain.values()) - self._optional
        zero = self._constant(0.0)
        vectors = [
            [start, *(plain.get(start + lane, zero) for lane in range(LANES))]
            for start in sorted({column - column % LANES for column in plain})
        ]
        return Program(
            np.array(self._instructions, dtype=np.intp).reshape(-1, 6),
            np.array(vectors, dtype=np.intp).reshape(-1, 1 + LANES),
            np.array(levelled, dtype=np.intp).reshape(-1, 3),
            np.array(sorted(watched), dtype=np.intp),
            np.array([at in self._optional for at in range(self._count)], dtype=np.intp),
            np.array(self._constants, dtype=np.float64),
            self._count,
            needed,
            size,
        )
