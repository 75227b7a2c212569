"""Rows that a model takes without complaint, though their sender may have made a mistake."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from bayestream._core.errors import setting, suggestion
from bayestream._formula.table import Table
from bayestream._hosts.live import arrays
from bayestream._models.base import Model
from bayestream._models.description import Description
from bayestream._models.interface import describe

# If a column's new labels keep coming, they are not typing mistakes.
_MOST_LABELS = 5


def categories(about: Description) -> dict[str, Any]:
    """The labels of each column that is a category. Groups are open to new ones."""
    levels = about.design.codes
    return {name: levels[name] for name in about.design.kinds if name in levels}


class RowWarnings:
    """Gives `say` each warning once."""

    def __init__(self, say: Callable[[str], None], most_labels: int = _MOST_LABELS) -> None:
        self._say, self._most_labels = say, most_labels
        self._labels, self._lacking = defaultdict[str, set[str]](set), set[str]()

    def of_new_labels(
        self,
        known: Mapping[str, Collection[str]],
        table: Table,
        place: Callable[[str, int], str] = lambda name, _row: f"column {name!r}",
    ) -> None:
        """Name the labels that are not known. `place` says where a column's row came from."""
        for name, seen in known.items():
            if name not in table or len(said := self._labels[name]) == self._most_labels:
                continue
            codes, labels = table.column(name).category_levels(seen)
            for code, label in enumerate(labels):
                is_new = label not in seen and label not in said
                if label is None or not is_new or len(said) == self._most_labels:
                    continue
                said.add(label)
                self._say(
                    f"Warning: {place(name, int((codes == code).argmax()))}: the model has not "
                    f"seen {label!r:.80}, so it knows nothing particular to it."
                    f"{suggestion(label, seen)}"
                )

    def of_unlearned(self, before: Description, model: Model, table: Table) -> None:
        """For a live host, after rows of which some were only predicted, or were skipped.

        The labels are those from `before`, as even a row with no target may widen the design.
        """
        about, known = describe(model), categories(before)
        if known and model.rows and about.target and about.target in table:
            has_target = ~arrays.is_missing(arrays.array_of(table.column(about.target)))
            taught = table.take(np.flatnonzero(has_target))
            for name, seen in known.items():
                labels = filter(None, taught.column(name).levels()[1])
                known[name] = ChainMap(dict.fromkeys(labels), seen)
            self.of_new_labels(known, table.take(np.flatnonzero(~has_target)))
        for name in (about.skipped_by_column - before.skipped_by_column).keys() - self._lacking:
            self._lacking.add(name)
            if name in about.design.kinds:
                can_indicate = about.settings.get("missing") == "skip" and name != about.time
                advice = f" A model made with {setting('missing', 'indicate')} would take them."
                self._say(
                    f"Warning: rows with no value in {name!r} are neither predicted nor learned."
                    + advice * can_indicate
                )
