"""The rows of one call: read, checked, and expanded into a matrix a block at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula import clusters, expansion, reading, targets
from bayestream._formula.arithmetic import evaluate
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, GREATEST, LARGEST_VALUE, LEAST, TILE, Program
from bayestream._formula.expressions import Expression, columns_in, label
from bayestream._formula.inputs import CLUSTER, MISSING, OFFSET, UNSEEN, name_of
from bayestream._formula.kinds import Kind
from bayestream._formula.knots import changes_of_span
from bayestream._formula.level_index import Labels
from bayestream._formula.table import Table
from bayestream._jit import threads
from bayestream._jit.vectors import aligned_zeros, padded

LARGEST_WEIGHT = 1e50
# Numbers in a block of rows: 512 KiB, which stays in the second-level cache.
_BLOCK_NUMBERS = 2**16


class RowBlock(NamedTuple):
    """Consecutive rows, expanded. The matrix is reused for the next block.

    Attributes:
        rows: Which rows these are.
        matrix: The design's columns, then the target, then zeros up to a whole vector.
        status: For each row COMPLETE, NO_TARGET (predict it, but do not learn it) or NO_INPUT.
            A missing target is 0 in the matrix, and so is all of a row with NO_INPUT.
        weights: One for each row.
        times: The time column, or no values if the design has none.
    """

    rows: slice
    matrix: np.ndarray
    status: np.ndarray
    weights: np.ndarray
    times: np.ndarray


def registers_for(program: Program, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """A table of registers that all point into new scratch memory, and that memory."""
    scratch = np.zeros((program.inputs + len(program.constants), rows))
    scratch[program.inputs :] = program.constants[:, None]
    registers = np.ones((len(scratch), 2), dtype=np.intp)
    registers[:, 0] = _address(scratch) + np.arange(len(scratch)) * rows * scratch.itemsize
    return registers, scratch


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


class Rows:
    """Rows under a design that has room for all of them.

    Attributes:
        design: The model's design, widened by whatever is new in these rows.
        inputs: The design's `inputs` as float64, with categories and groups as codes; when
            learning, the target and the weight come last.
        status: What became of each row; filled in as blocks are expanded.
    """

    def __init__(self, design: Design, inputs: list[Column], count: int) -> None:
        self.design = design
        self.inputs = inputs
        self.status = np.zeros(count, dtype=np.int8)
        self._learning = len(inputs) > len(design.inputs)
        self._program = design.learning if self._learning else design.predicting
        # One for each cursor, since each may be in another thread.
        self._extremes: list[np.ndarray] = []
        self._is_checked = False

    def __len__(self) -> int:
        return len(self.status)

    @property
    def numbers(self) -> int:
        """How many there are in the expanded rows, targets included."""
        return len(self) * (self.design.size + 1)

    @property
    def weights(self) -> np.ndarray:
        return self.inputs[-1].array if self._learning else np.broadcast_to(1.0, len(self))

    @property
    def times(self) -> np.ndarray:
        if self.design.time is None:
            return np.empty(0)
        return self._input(("column", self.design.time)).array

    @property
    def offsets(self) -> np.ndarray:
        if not self.design.has_offset:
            return np.broadcast_to(0.0, len(self))
        return self._input(OFFSET).array

    @property
    def clusters(self) -> np.ndarray:
        """For rows to learn under a clustered design: a whole number under 2⁵² for each."""
        return self._input(CLUSTER).array

    @property
    def noise(self) -> "Rows":
        """The same rows under the design of the noise's terms."""
        assert self.design.noise is not None
        return Rows(self.design.noise, self.inputs, len(self))

    def _input(self, key: Expression) -> Column:
        return self.inputs[self.design.inputs.positions[key]]

    @property
    def known(self) -> dict[Expression, np.ndarray]:
        """The inputs and the raw target, by the expressions that stand for them."""
        keys = [*self.design.inputs.keys, ("column", self.design.formula.target_column)]
        return {key: column.array for key, column in zip(keys, self.inputs, strict=False)}

    def values_of(self, expression: Expression) -> np.ndarray:
        """An expression of the inputs, or of the raw target, in each row."""
        return evaluate(expression, self.known)

    def group_labels(self, group: int) -> Labels:
        """Each row's level of the group at this position."""
        column = self._input(("group", group))
        return Labels(np.fmax(column.array, -1).astype(np.intp), column.distinct or ())

    def group_values(self, group: int) -> np.ndarray:
        """What each effect of the group multiplies, in each row that has its inputs."""
        if not self.design.groups[group].inputs:
            return np.ones((len(self), 1))
        program = self.design.group_programs[group]
        matrix = aligned_zeros(len(self), padded(program.size + 1))
        cursor, _memory = self._cursor(program, 0)
        if (invalid := expansion.expand(*cursor, matrix, np.zeros(len(self), np.int8))) >= 0:
            self._refuse(invalid)
        return matrix[:, : program.size].copy()

    def under(self, design: Design) -> "Rows":
        """The same rows under a design that has their levels and gaps.

        Its inputs may be in another order, and any that are new are 0.
        """
        inputs, keys = list(self.inputs), self.design.inputs.keys
        if keys != design.inputs.keys:
            known, zeros = dict(zip(keys, inputs, strict=False)), np.zeros(len(self))
            inputs[: len(keys)] = (
                known.get(key, Column(name_of(key), zeros, None)) for key in design.inputs.keys
            )
        for name, codes in design.codes.items():
            position, old = design.inputs.position_of_codes(name), self.design.levels.get(name)
            if old != design.levels[name]:
                blank = codes.get(MISSING, np.nan) if old is None else np.nan
                places = [codes[level if level in codes else UNSEEN] for level in old or ()]
                mine = np.fmax(inputs[position].array, -1).astype(np.intp)
                inputs[position] = replace(inputs[position], array=np.array([*places, blank])[mine])
        return Rows(design, inputs, len(self))

    def smoothed_values(self) -> dict[str, np.ndarray]:
        """Each smooth's argument in the rows that will be learned, and NaN in the others."""
        if not self.design.smoothed:
            return {}
        learned = self.weights > 0
        for position, column in enumerate(self.inputs):
            if position not in self.design.inputs.optional:
                learned &= ~np.isnan(column.array)
        known = self.known
        found = {name: evaluate(part, known) for name, part in self.design.smoothed.items()}
        return {
            name: np.where(learned & (abs(values) <= LARGEST_VALUE), values, np.nan)
            for name, values in found.items()
        }

    def covered_by(self, design: Design) -> "Rows":
        """The rows under a design that has their levels, with its knots moved to cover them."""
        ranges = {
            name: (float(np.nanmin(values)), float(np.nanmax(values)))
            for name, values in self.smoothed_values().items()
            if not np.isnan(values).all()
        }
        return Rows(design.with_spans(ranges), self.inputs, len(self))

    def stretches(self, earlier: Design) -> Iterator["Rows"]:
        """The rows in order, cut wherever learning one moves a knot.

        Each stretch has the knots that hold once its first row is learned, so that a replay need
        not know the range of later rows. The stretches share `status` with these rows.
        """
        changes: dict[int, dict[str, Any]] = {0: {}}
        for name, values in self.smoothed_values().items():
            for row, span in changes_of_span(earlier.spans.get(name), values):
                changes.setdefault(row, {})[name] = span
        design, starts = self.design.with_knots_of(earlier), sorted(changes)
        for start, stop in zip(starts, [*starts[1:], len(self)], strict=True):
            design = design.with_spans(changes[start]) if stop < len(self) else self.design
            inputs = [column.take(slice(start, stop)) for column in self.inputs]
            stretch = Rows(design, inputs, stop - start)
            stretch.status = self.status[start:stop]
            yield stretch

    def take(self, rows: np.ndarray | slice) -> "Rows":
        """Some of the rows, by position."""
        inputs = [column.take(rows) for column in self.inputs]
        return Rows(self.design, inputs, len(self.status[rows]))

    def with_input(self, position: int, values: np.ndarray) -> "Rows":
        """With other values for one input. The weights are at -1."""
        inputs = list(self.inputs)
        inputs[position] = replace(inputs[position], array=values)
        return Rows(self.design, inputs, len(self))

    def as_numbers(self) -> np.ndarray:
        """A copy of the inputs, with a column for each row."""
        return np.array([column.array for column in self.inputs])

    def with_numbers(self, numbers: np.ndarray) -> "Rows":
        """Other rows of this design, from their `as_numbers`."""
        pairs = zip(self.inputs, numbers, strict=True)
        inputs = [replace(column, array=array) for column, array in pairs]
        return Rows(self.design, inputs, numbers.shape[1])

    def cursor(self, start: int) -> tuple[tuple[Program, np.ndarray, np.ndarray], np.ndarray]:
        """The first arguments of `expand`, from this row on; and memory that must outlive them."""
        (program, registers, _), memory = self._cursor(self._program, start)
        spoilt = np.zeros((GREATEST + 1, max(padded(program.size + 1), TILE)))
        spoilt[LEAST], spoilt[GREATEST] = np.inf, -np.inf
        self._extremes.append(spoilt)
        return (program, registers, spoilt), memory

    def _cursor(
        self, program: Program, start: int
    ) -> tuple[tuple[Program, np.ndarray, np.ndarray], np.ndarray]:
        registers, memory = registers_for(program, TILE)
        for register, column in enumerate(self.inputs[: program.inputs]):
            step = column.array.strides[0]
            registers[register] = _address(column.array) + start * step, step // 8
        return (program, registers, np.zeros((2, TILE))), memory

    def extremes(self) -> np.ndarray:
        """The least and the greatest value of each column that has no levels, and of the target.

        The kernel notes them as it goes, so they cost nothing once the rows have been expanded.
        """
        if not self._extremes:
            self.check()
        least, greatest = self._extremes[0][LEAST:]
        for other in self._extremes[1:]:
            least, greatest = np.minimum(least, other[LEAST]), np.maximum(greatest, other[GREATEST])
        return np.array([least, greatest])[:, : self.design.size + 1]

    def blocks(self, size: int | None = None, span: range | None = None) -> Iterator[RowBlock]:
        """Expand the rows, or a span of them, `size` at a time; raises at the first invalid one."""
        span = range(len(self)) if span is None else span
        width = padded(self.design.size + 1)
        size = max(min(size or max(_BLOCK_NUMBERS // width, TILE), len(span)), 1)
        matrix, weights = aligned_zeros(size, width), np.empty(size)
        cursor, _memory = self.cursor(span.start)
        all_weights, all_times = self.weights, self.times
        for start in range(span.start, span.stop, size):
            count = min(size, span.stop - start)
            rows = slice(start, start + count)
            status = self.status[rows]
            invalid = expansion.expand(*cursor, matrix[:count], status)
            if invalid >= 0:
                self._refuse(start + invalid)
            weights[:count] = all_weights[rows]
            yield RowBlock(rows, matrix[:count], status, weights[:count], all_times[rows].copy())

    def check(self) -> None:
        """Raise for an invalid row now, before any state has changed, and fill in `status`."""
        if self._is_checked:
            return

        def expand(span: range) -> None:
            for _ in self.blocks(span=span):
                pass

        count = threads.thread_count(self.numbers)
        spans = threads.spans(len(self), count, shortest=max(len(self), 1))
        threads.run_all([partial(expand, span) for span in spans], count)
        for position, group in enumerate(self.design.groups):
            if group.inputs:
                self.group_values(position)
        if self.design.noise:
            self.noise.check()
        self._is_checked = True

    def expanded(self) -> RowBlock:
        """All the rows as one block."""
        empty = np.empty((0, padded(self.design.size + 1)))
        nothing = RowBlock(slice(0, 0), empty, self.status, np.empty(0), np.empty(0))
        return next(self.blocks(len(self)), nothing)

    def targets(self) -> np.ndarray:
        """The targets on the formula's scale, with NaN for rows that cannot be learned."""
        found = np.empty(len(self))
        for block in self.blocks():
            found[block.rows] = block.matrix[:, self.design.size]
        if self.design.has_offset:
            target = self._target_expression
            found = self.inputs[-2].array if target is None else self.values_of(target)
        return np.where(self.status == COMPLETE, found, np.nan)

    def checked_targets(self) -> np.ndarray:
        """The `targets` of rows whose `status` is known. A plain one needs no expansion."""
        if (target := self._target_expression) is not None and target[0] != "column":
            return self.targets()
        given = self.inputs[-2].array
        return np.where(self.status == COMPLETE, given, np.nan) if self.status.any() else given

    @property
    def _target_expression(self) -> Expression | None:
        """What the kernel makes of the target that it is given, if anything."""
        target = self.design.formula.target
        return None if not self._learning or self.design.is_target_derived else target

    @property
    def _given(self) -> list[Column]:
        """The inputs that are not derived from others."""
        inputs = self.design.inputs
        return self.inputs[: inputs.raw] + self.inputs[len(inputs) :]

    def missing_by_column(self) -> dict[str, int]:
        """How many rows lack each column that they need."""
        needed = (column for column in self._given if column.name not in self.design.gaps)
        counts = {column.name: int(np.isnan(column.array).sum()) for column in needed}
        if self._learning and self.design.cluster is not None:
            # `read_rows` skips a row with no cluster by a NaN weight. Count it under the cluster.
            lacking = int(np.isnan(self.clusters).sum())
            counts[self.inputs[-1].name] -= lacking
            counts[self.design.cluster] = lacking
        return {name: count for name, count in counts.items() if count}

    def _refuse(self, row: int) -> NoReturn:
        """Name the column that makes a row invalid."""
        value = {column.name: float(column.array[row]) for column in self._given}
        for name, number in value.items():
            if abs(number) > LARGEST_VALUE:
                cause = "is infinite" if np.isinf(number) else f"is past ±{LARGEST_VALUE:g}"
                raise DataError(f"the value {number} {cause}.", name, row)
        alone = self.take(slice(row, row + 1)).known
        for written in filter(None, [*self.design.formula.expressions, self._target_expression]):
            for expression in written[1:] if written[0] == "list" else [written]:
                names = columns_in(expression)
                is_whole = not np.isnan([value[name] for name in names]).any()
                if is_whole and not abs(evaluate(expression, alone)[0]) <= LARGEST_VALUE:
                    given = ", ".join(f"{name} = {value[name]:g}" for name in dict.fromkeys(names))
                    cause = f"{label(expression)} is undefined or too large for {given}."
                    raise DataError(cause, names[0], row)
        largest = max(value, key=lambda name: np.nan_to_num(abs(value[name])))
        raise DataError(f"a power or product of it is past ±{LARGEST_VALUE:g}.", largest, row)


def read_rows(
    design: Design,
    table: Table,
    outcome: tuple[Any, Any] | None = None,
    *,
    every_level: bool = True,
    first_row: int = 0,
) -> Rows:
    """Read a table under a design, widening it as needed.

    Args:
        design: The model's design so far.
        table: The rows.
        outcome: `y` and `weight` as the user gave them, when learning.
        every_level: If false, new levels of a category all become the one level `UNSEEN`.
        first_row: The number of the first in the model's stream, which `robust` takes as a cluster.
    """
    count = len(table) if table.positional else None
    if design.awaits_dot and (len(table) or table.names):
        weight = outcome[1] if outcome and isinstance(outcome[1], str) else None
        taken = {*design.formula.target_columns, design.time, design.cluster, weight}
        design = design.with_dot(name for name in table.names if name not in taken)
    elif count is not None and design.text is None and len(table.names) != len(design.dot or ()):
        raise DataError(
            f"The array has {len(table.names)} columns, but the model has learned from "
            f"{len(design.dot or ())}."
        )
    if not table.names and not len(table):
        names = map(name_of, design.inputs.keys)
        blank = [Column(name, np.empty(0), None) for name in names]
        return Rows(design, blank + [Column("", np.empty(0), None)] * 2 * bool(outcome), 0)
    design, inputs = reading.read_inputs(design, table, every_level)
    if not outcome:
        return Rows(design, inputs, len(table))
    weights = read_weights(table, outcome[1])
    target = read_target(design, table, outcome[0], weights.array)
    if design.cluster is not None:
        numbers = clusters.hashed(table.column(design.cluster))
        inputs[-1] = replace(inputs[-1], array=numbers)
        if np.isnan(numbers).any():
            weights = replace(weights, array=np.where(np.isnan(numbers), np.nan, weights.array))
    elif design.robust:
        inputs[-1] = replace(inputs[-1], array=first_row + np.arange(len(table), dtype=float))
    inputs += [target, weights]
    rows = Rows(design.with_yes(target.yes), inputs, len(table))
    return rows.covered_by(rows.design) if design.smoothed else rows


def read_target(
    design: Design, table: Table, y: Any, weights: np.ndarray | float = 1.0
) -> targets.Target:
    """The raw target as numbers: `y` if it is given, else the formula's column."""
    name, target = design.formula.target_column, design.formula.target
    if y is None and name is None:
        raise DataError("There is no target: pass y, or name it in a formula such as 'y ~ .'.")
    column = table.column(str(name)) if y is None else table.beside(name or "y", y)
    if isinstance(column, targets.Target):
        return column
    if column.name != (name or "y"):
        column = replace(column, name=name or "y")
    if target is not None and design.is_target_derived:
        others = {one: table.column(one) for one in design.formula.target_columns if one != name}
        return targets.derived(target, {column.name: column} | others, design.holidays, weights)
    if design.target_kind is Kind.NUMBER:
        return targets.Target(column.name, column.quantities(Kind.NUMBER), Kind.NUMBER)
    return targets.binary(column, design.yes)


def read_weights(table: Table, weight: Any) -> Column:
    """Weights given as values, one number or a column's name, or already read; 1 if none."""
    if isinstance(weight, Column):
        return weight
    if isinstance(weight, str):
        column = table.column(weight)
    elif weight is None:
        return Column("weight", np.broadcast_to(1.0, len(table)), Kind.NUMBER)
    else:
        column = table.beside("weight", [weight] * len(table) if np.isscalar(weight) else weight)
    weights = column.quantities(Kind.NUMBER)
    wrong = (weights < 0) | (weights > LARGEST_WEIGHT)
    if wrong.any():
        row = int(np.argmax(wrong))
        problem = "is negative" if weights[row] < 0 else f"is past {LARGEST_WEIGHT:g}"
        raise DataError(f"the weight {weights[row]:g} {problem}.", column.name, row)
    return Column(column.name, weights, Kind.NUMBER)
