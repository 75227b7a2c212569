"""Rows that a model takes without complaint, though their sender may have made a mistake."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from bayestream._core.errors import setting, suggestion
from bayestream._formula.kinds import BOOLEANS, case_twins
from bayestream._formula.table import Table
from bayestream._hosts.live import arrays
from bayestream._models.base import Model
from bayestream._models.description import Description, Outcome
from bayestream._models.interface import describe, outcomes

# If a column's new labels keep coming, they are not typing mistakes.
_MOST_LABELS = 5
# A count may well begin with a few targets of 0 or 1.
_YES_OR_NO_ROWS = 20


def categories(about: Description) -> dict[str, Any]:
    """The labels of each column that is a category. Groups are open to new ones."""
    levels = about.design.codes
    return {name: levels[name] for name in about.design.kinds if name in levels}


class RowWarnings:
    """Gives `say` each warning once."""

    def __init__(self, say: Callable[[str], None], most_labels: int = _MOST_LABELS) -> None:
        self._say, self._most_labels = say, most_labels
        self._labels, self._lacking = defaultdict[str, set[str]](set), set[str]()
        self._watches_targets, self._zeros_and_ones = True, 0

    def of_yes_or_no(self, model: Model, table: Table, as_sent: Callable[[str, int], Any]) -> None:
        """Warn if a model of numbers begins by learning true or false, or many a 0 or 1.

        `as_sent` gives the value of a column and a row, before it was read as a number.
        """
        if not self._watches_targets:
            return
        about, targets = describe(model), outcomes(model, table, None, None)[0]
        rows = np.flatnonzero(~np.isnan(targets))
        is_plain = about.outcome is Outcome.NUMBER and not about.forecasts
        self._watches_targets = is_plain and bool(np.isin(targets[rows], (0, 1)).all())
        if not (self._watches_targets and len(rows)):
            return
        self._zeros_and_ones += len(rows)
        is_boolean = str(as_sent(str(about.target), rows[0])).lower() in BOOLEANS
        if is_boolean or self._zeros_and_ones >= _YES_OR_NO_ROWS:
            self._watches_targets = False
            self._say(
                f"Warning: {about.design.target_label} looks like a yes or a no, but this model "
                "takes it for any number. For a risk, start a new model with "
                f"{setting('likelihood', 'bernoulli')}."
            )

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
                labels = [*filter(None, taught.column(name).levels()[1])]
                if len(wider := about.design.levels[name]) > len(seen):
                    # The model has warned of these itself.
                    labels += case_twins(wider, seen)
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
