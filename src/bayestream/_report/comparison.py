"""Models replayed side by side, and scored on the rows that all of them can predict."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from bayestream._core.renumbering import renumbering_rows
from bayestream._core.words import figure, percent
from bayestream._evaluation.replay import Replay
from bayestream._evaluation.scores import Scores
from bayestream._formula.table import Table
from bayestream._models.base import Model
from bayestream._report.scorecard import EvaluationPlan, Scorecard, TextTable
from bayestream._report.trace import Trace, snapshot_stride

if TYPE_CHECKING:
    from bayestream._evaluation.backtest import Progress
    from bayestream._evaluation.leads import Leads


class Comparison:
    """Takes a stream a chunk at a time, changes the models, and keeps only totals.

    Attributes:
        cards: Each model's scores.
        traces: For a report, an outline of each one's stream; otherwise none.
    """

    def __init__(
        self, models: Sequence[Model], plan: EvaluationPlan, for_report: bool = False
    ) -> None:
        self.plan = plan
        if plan.horizon is not None:
            from bayestream._evaluation.backtest import check_horizon

            check_horizon(models[0], plan.horizon, plan.delay, plan.weight)
        self._replays = [
            Replay(one, plan.delay, plan.warm_up, plan.original_scale) for one in models
        ]
        self.delay = self._replays[0].delay
        self.cards = [Scorecard(model, plan, self.delay) for model in models]
        self.traces = [Trace(card) for card in self.cards if for_report]
        self._stride = 1
        # Products of each model's CRPS less the first's, which give the spread of a difference.
        self._products = np.zeros((len(models), len(models)))

    @property
    def rows(self) -> int:
        return self.cards[0].rows

    def add(self, table: Table) -> None:
        """Replay the rows. For a report, stop wherever a snapshot of the coefficients is due."""
        if not self.traces:
            self._replay(table)
            return
        designs = (card.description.design for card in self.cards)
        strides = (snapshot_stride(self.rows + len(table), design) for design in designs)
        stride = self._stride = max(self._stride, *strides)
        for edge in range(-(self.rows % stride), len(table), stride):
            start = max(edge, 0)
            with renumbering_rows(partial(add, start)):
                self._replay(table.take(slice(start, edge + stride)))
            if self.rows % stride == 0:
                for trace in self.traces:
                    trace.snapshot(stride)

    def finish(self) -> None:
        for replay in self._replays:
            replay.finish(self.plan.weight)
        for trace in self.traces:
            trace.snapshot()

    def back_test(
        self, table: Table, progress: "Progress | None" = None
    ) -> list[tuple[Scores, "Leads"]]:
        """In place of `add` and `finish`: forecast all the rows from rolling origins."""
        from bayestream._evaluation.backtest import backtest

        plan, horizon = self.plan, self.plan.horizon or 1
        found = [
            backtest(card.model, table, None, horizon, plan.warm_up, plan.original_scale, progress)
            for card in self.cards
        ]
        scored = (leads.identities[scores.scored] for scores, leads in found)
        common, crps = reduce(lambda one, other: one.intersection(other), scored), []
        for at, (scores, leads) in enumerate(found):
            places = common.get_indexer(leads.identities)
            scores.keep(places >= 0)
            self.cards[at].add_back_test(scores, table, leads)
            crps.append(scores.crps[np.argsort(places[scores.scored])])
            if self.traces:
                self.traces[at].note_coverage(scores)
        self._note_differences(crps, np.ones(len(common)))
        return found

    def _replay(self, table: Table) -> None:
        before = self.rows
        every = [one.run(table, weight=self.plan.weight) for one in self._replays]
        common = np.all([scores.scored for scores in every], axis=0)
        for at, scores in enumerate(every):
            scores.keep(common)
            self.cards[at].add(scores, table)
            if self.traces:
                self.traces[at].add(scores, table, before)
        self._note_differences([scores.crps for scores in every], every[0].weights)

    def _note_differences(self, crps: Sequence[np.ndarray], weights: np.ndarray) -> None:
        if len(crps) > 1:
            gaps = np.array(crps) - crps[0]
            self._products += (gaps * weights) @ gaps.T

    def ranking(self) -> TextTable:
        """The models side by side, each with how far it is behind the best, ± a standard error."""
        figures = [{name: text for name, text, _ in card.scores()} for card in self.cards]
        crps = [card.totals.mean("crps") for card in self.cards]
        best, first, level = int(np.argmin(crps)), self.cards[0], self.plan.level
        if not first.reliability:
            for cells, card in zip(figures, self.cards, strict=True):
                cells[f"{percent(level)} coverage"] = f"{card.coverage[level]:.1%}"
        rows = [
            [str(card.description.formula), *figures[at].values(), self._behind(at, best, crps)]
            for at, card in enumerate(self.cards)
        ]
        score = "Brier" if first.reliability else "CRPS"
        return [["Formula", *figures[0], f"{score} over the best"], *rows]

    def _behind(self, at: int, best: int, crps: Sequence[float]) -> str:
        if at == best:
            return "best"
        card, gap = self.cards[at], crps[at] - crps[best]
        products = self._products[np.ix_([at, best], [at, best])] / card.totals.sum("weight")
        variance = max(np.trace(products) - 2 * products[0, 1] - gap**2, 0.0)
        return f"{figure(gap, 3)} ± {figure(math.sqrt(variance / card.effective_rows), 2)}"
