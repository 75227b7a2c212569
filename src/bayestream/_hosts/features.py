"""Rows whose features come and go, as River's do, for models that expect fixed columns."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from bayestream._formula.columns import read_column
from bayestream._formula.design import SETTLED, Design
from bayestream._formula.kinds import Kind
from bayestream._formula.table import Table

# A feature, and one of its levels if it is text; otherwise None.
_Feature = tuple[Hashable, str | None]


class Features:
    """Turns features into columns of numbers that are always there.

    Attributes:
        kinds: The kind of each feature that has had a value.
        names: The model's column for each feature and level.
    """

    def __init__(
        self,
        kinds: Mapping[Hashable, str] | None = None,
        names: Mapping[_Feature, str] | None = None,
    ) -> None:
        self.kinds, self.names = dict(kinds or {}), dict(names or {})
        self._zeros = dict.fromkeys(self.names.values(), 0.0)
        self._numbers = {
            key: name for (key, _), name in self.names.items() if self.kinds[key] == Kind.NUMBER
        }
        self._levels = {pair: name for pair, name in self.names.items() if pair[1] is not None}

    def levels(self, key: Hashable) -> dict[str, int]:
        """The position of each level that a text feature has had."""
        labels = (label for owner, label in self._levels if owner == key)
        return {str(label): at for at, label in enumerate(labels)}

    def familiar_row(self, x: Mapping[Any, Any]) -> dict[str, Any] | None:
        """The model's row, if `x` holds only known numeric features and known levels."""
        row, numbers = self._zeros.copy(), self._numbers
        try:
            for key, value in x.items():
                if key in numbers:
                    row[numbers[key]] = value
                else:
                    row[self._levels[key, value]] = 1.0
        except (KeyError, TypeError):
            return None
        return row

    def encode(
        self, columns: Mapping[Any, Any], count: int
    ) -> tuple["Features", Table, np.ndarray]:
        """The features with any new ones added, the model's table, and which rows lack a value."""
        kinds, missing = dict(self.kinds), np.zeros(count, dtype=bool)
        # Columns are made on demand, so that too many levels are refused before they take memory.
        makers: dict[_Feature, Callable[[], np.ndarray]] = {}
        for key, source in columns.items():
            column = read_column(str(key), source)
            kind = Kind(kinds[key]) if key in kinds else column.kind(Kind.UNKNOWN)
            if kind not in SETTLED:
                missing[:] = True
                continue
            kinds[key] = kind.value
            if kind is Kind.CATEGORY:
                codes, labels = column.levels()
                code_of = {label: code for code, label in enumerate(labels)}
                codes = np.array([code_of[label] for label in labels])[codes]
                missing |= codes == code_of.pop(None, -1)
                makers |= {(key, x): partial(np.equal, codes, at) for x, at in code_of.items()}
            else:
                quantities = column.quantities(kind)
                missing |= np.isnan(quantities)
                makers[key, None] = quantities.view
        features = Features(kinds, self._named(makers))
        zeros = partial(np.broadcast_to, 0.0, count)
        by_name = {name: makers.get(feature, zeros) for feature, name in features.names.items()}
        return features, Table(by_name, lambda name: by_name[name](), count), missing

    def _named(self, features: Iterable[_Feature]) -> dict[_Feature, str]:
        """`names`, with one for each new feature. Keys such as 1 and "1" must not share theirs."""
        names, taken = dict(self.names), {"Intercept", *self._zeros}
        for key, level in (feature for feature in features if feature not in self.names):
            name = str(key) if level is None else f"{key}[{level}]"
            while name in taken:
                name += "'"
            names[key, level] = name
            taken.add(name)
        return names

    def widen(self, design: Design) -> Design:
        """The design with a numeric column for each name."""
        return design.with_dot(self._zeros).with_levels(dict.fromkeys(self._zeros, Kind.NUMBER), {})
