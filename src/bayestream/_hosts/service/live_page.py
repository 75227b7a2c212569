"""The live page, and the figures that it asks for every second.

A wide model takes seconds to say what it has learned, and no request may wait for that. So the page
takes its turn at the model only to copy it, and studies the copy on a thread of its own.
"""

import asyncio
import base64
import copy
import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from importlib.resources import files
from itertools import islice
from typing import Any

from bayestream._core.errors import Error
from bayestream._core.words import counted
from bayestream._formula import values
from bayestream._hosts.service import views
from bayestream._hosts.service.monitor import Monitor
from bayestream._hosts.service.scheduler import Scheduler
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream._models.description import Description, Outcome
from bayestream._models.per_key.keys import Key, parts_of

_KEYS_LISTED, _ROWS_LISTED, _FAN_STEPS, _INNER_LEVEL = 30, 200, 24, 0.5
# After studying a model, the page rests so many times as long before it looks again.
_REST = 4
# How long an answer waits for fresh estimates, before it gives the last ones.
_TIMEOUT_SECONDS = 1.5
# Each holds a copy of a model, for a key that someone is looking at.
_MOST_STUDIES = 4
_LEVEL_IN_NAME = re.compile(r"\[.*?\](?=:|$)", re.DOTALL)

Estimates = Mapping[str, Mapping[str, Any]]
"""By name, a mean, an interval's ends and so on."""


def document() -> tuple[str, str]:
    """The page, and a policy that lets it run its one script and talk only to this server."""
    folder = files("bayestream._hosts.service") / "page"
    page, style, *scripts = (
        (folder / name).read_text("utf-8")
        for name in ("page.html", "page.css", "charts.js", "page.js")
    )
    script = "\n".join(scripts)
    page = page.replace("</style>", f"{style}</style>").replace("</script>", f"{script}</script>")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return page, (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; form-action 'none'; frame-ancestors 'none'"
    )


class _Study:
    """What a copy of a plain model has learned."""

    def __init__(self, model: Model, level: float) -> None:
        self._model, self._level, about = model, level, interface.describe(model)
        self._summary = interface.summary(model, level, anytime=True)
        self._fan = _fan(model, level) if about.forecasts and model.rows else None
        self._groups = [group.name for group in about.design.groups]
        # Terms with few levels come first, so that a large category cannot crowd out a slope.
        self._tables = {
            name: _fewest_levels_first(table)
            for name, table in self._summary.items()
            if name == "coefficients" or name.endswith("_ratios")
        }

    @cached_property
    def _effects(self) -> Estimates:
        """Every level of every group. They may be a million, so they wait for a search."""
        posterior = self._model.posterior  # type: ignore[attr-defined]
        return {
            f"{record.pop('term')} | {group}[{record.pop('level')}]": record
            for group in self._groups
            for record in posterior.effects(group, self._level).to_dict("records")
        }

    def shown(self, search: str) -> dict[str, Any]:
        """For the page, with those rows of its tables whose names have the search's words."""
        tables = self._tables | ({"effects": self._effects} if search and self._groups else {})
        found = {
            name: {
                "count": len(table),
                "rows": [[one, table[one]] for one in _matching(table, search, _ROWS_LISTED)],
            }
            for name, table in tables.items()
        }
        others = {name: one for name, one in self._summary.items() if name not in tables}
        return others | {"tables": found, "fan": self._fan}


class LivePage:
    """The figures of the page. Only the server's event loop may call it."""

    def __init__(self, scheduler: Scheduler, monitor: Monitor, level: float) -> None:
        self._scheduler, self._monitor, self._level = scheduler, monitor, level
        self._worker, self._rests_until, self._last_seconds = ThreadPoolExecutor(1), 0.0, 0.0
        # By key: the rows that the whole model had, and the study begun then.
        self._begun: dict[tuple[str, ...], tuple[int, Future[_Study]]] = {}
        self._finished: dict[tuple[str, ...], _Study] = {}

    async def figures(self, key: Sequence[str], key_search: str, search: str) -> dict[str, Any]:
        """All that the page shows. With keys, the estimates are one key's.

        Args:
            key: A label for each key column; or one blank, for the pooled model. For a key that
                the model lacks, its first is shown.
            key_search: Words that the keys which are listed must have.
            search: Likewise for the terms and levels.
        """
        outline, keys, due = await self._scheduler.read(self._outline, tuple(key))
        chosen = outline["key"]
        if due is not None:
            self._begun.pop(chosen, None)
            self._begun[chosen] = outline["rows"], self._worker.submit(self._study, due)
            for old in list(self._begun)[:-_MOST_STUDIES]:
                self._begun.pop(old)
                self._finished.pop(old, None)
        study = await self._latest_study(chosen)
        outline["keys"] = await asyncio.to_thread(_listed, keys, key_search)
        outline["shown"] = study and await asyncio.to_thread(study.shown, search)
        status = self._monitor.status(chosen, outline["outcome"] is Outcome.YES_OR_NO)
        return {"model": outline, **status}

    def _outline(
        self, model: Model, key: tuple[str, ...]
    ) -> tuple[dict[str, Any], list[Key], Model | None]:
        """All that needs a turn at the model: its counts, its keys, and a copy if one is due."""
        about = interface.describe(model)
        keys, pooled = interface.keys(model), interface.pooled(model)
        if key == ("",) and pooled is not None:
            key = ()
        elif (key[0] if len(key) == 1 else key) not in keys:
            key = next(map(parts_of, keys), ())
        due = None
        if self._is_due(key, model.rows):
            due = views.member(model, key) if key else copy.deepcopy(pooled or model)
        outline = {
            "formula": about.formula,
            "target": about.design.target_label,
            "outcome": about.outcome,
            "rows": model.rows,
            "skipped": model.skipped,
            "memory": _memory(about),
            "key_columns": about.keys,
            "key": key,
            "has_pool": bool(about.keys) and pooled is not None,
            "min_rows": about.min_rows,
        }
        return outline, list(keys), due

    def _is_due(self, key: tuple[str, ...], rows: int) -> bool:
        if (begun := self._begun.get(key)) is None:
            return True
        return begun[0] != rows and begun[1].done() and time.monotonic() > self._rests_until

    def _study(self, model: Model) -> _Study:
        start = time.monotonic()
        study = _Study(model, self._level)
        seconds = time.monotonic() - start
        # One slow study may only have compiled a kernel.
        self._rests_until = start + seconds + _REST * min(seconds, self._last_seconds)
        self._last_seconds = seconds
        return study

    async def _latest_study(self, key: tuple[str, ...]) -> _Study | None:
        if begun := self._begun.get(key):
            await asyncio.wait([asyncio.wrap_future(begun[1])], timeout=_TIMEOUT_SECONDS)
            if begun[1].done() and key in self._begun:
                self._finished[key] = begun[1].result()
        return self._finished.get(key)


def _memory(about: Description) -> str | None:
    """How the model forgets, if it does."""
    forgetting = about.forgetting
    if forgetting is None or forgetting.keeps_everything:
        follows_drift = about.why_not_mergeable or about.merges_by_key
        return "its latest rows count most" if follows_drift else None
    if forgetting.half_life is None:
        return f"it keeps only the latest {counted(forgetting.window, 'row')}"
    length = forgetting.half_life.setting
    unit = f"in {forgetting.time}" if forgetting.time else "rows"
    span = length if isinstance(length, str) else f"{length:,.15g} {unit}"
    return f"a row's weight halves every {span}"


def _matching(names: Iterable[str], search: str, most: int) -> list[str]:
    """The first names that have every word. Those that have the words whole come before others."""
    if not (words := search.casefold().split()):
        return list(islice(names, most))
    found = [name for name in names if all(map(name.casefold().__contains__, words))]
    whole = re.compile("|".join(rf"(?<!\w){re.escape(word)}(?!\w)" for word in words))
    return sorted(found, key=lambda name: -len(whole.findall(name.casefold())))[:most]


def _listed(keys: list[Key], search: str) -> dict[str, Any]:
    searched = keys if search else keys[:_KEYS_LISTED]
    by_name = {"\n".join(parts_of(key)): parts_of(key) for key in searched}
    found = [by_name[name] for name in _matching(by_name, search, _KEYS_LISTED)]
    found.sort(key=lambda key: tuple(map(values.level_order, key)))
    return {"count": len(keys), "listed": found}


def _fewest_levels_first(table: Estimates) -> Estimates:
    terms = {name: _LEVEL_IN_NAME.sub("", name) for name in table}
    sizes = Counter(terms.values())
    return {name: table[name] for name in sorted(table, key=lambda name: sizes[terms[name]])}


def _fan(model: Model, level: float) -> dict[str, Any]:
    """For each step ahead: its time in days or as a number, the mean, and two intervals' ends."""
    try:
        future = views.future(model, _FAN_STEPS)
        prediction = model.predict(future)
    except Error as error:
        return {"why_not": str(error)}
    times = future[interface.describe(model).time].tolist()
    is_dated = isinstance(times[0], values.DATE_TYPES)
    ends = *prediction.interval(level), *prediction.interval(_INNER_LEVEL)
    steps = zip(map(values.days, times) if is_dated else times, prediction.mean, *ends, strict=True)
    return {"is_dated": is_dated, "steps": [list(map(float, step)) for step in steps]}
