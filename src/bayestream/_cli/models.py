"""From options to a model, and from a model to the columns that it needs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import bayestream as bs
from bayestream._cli import settings
from bayestream._cli.messages import announce_compiling, say
from bayestream._cli.settings import SETTINGS, flag
from bayestream._core.errors import FormatError, FormulaError, SettingError, suggestion
from bayestream._core.words import counted, listed
from bayestream._formula.kinds import Kind
from bayestream._models import registry
from bayestream._store.locking import InUseError, refuse_if_held
from bayestream._tables.options import Request
from bayestream._tables.problems import FileError

if TYPE_CHECKING:
    from bayestream._models.description import Description

_KEYS_LISTED = 8
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")
_BACKTICKS = " A shell keeps backticks only inside single quotes: -f '`Body Mass` ~ x'."


@dataclass(frozen=True)
class ModelOptions:
    """The model options of the command line.

    The registry says which kind of model an option asks for, and that kind's constructor takes the
    other options by name.

    Attributes:
        given: The value of each option in the table of settings that was given.
        flags: The options with no value that were given, each of which asks for a kind.
    """

    given: Mapping[str, Any]
    by: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    weight: str | None = None

    @classmethod
    def of(cls, **options: Any) -> "ModelOptions":
        """From click's values, in which an option that was not given is None."""
        values = {name: options.pop(name, None) for name in SETTINGS}
        return cls({name: one for name, one in values.items() if one is not None}, **options)

    def replacing(self, **changes: Any) -> "ModelOptions":
        return self.of(
            **{**self.given, **changes}, by=self.by, flags=self.flags, weight=self.weight
        )

    @property
    def kind(self) -> str:
        """The registry's name for the kind of model that is asked for."""
        return registry.options().get(self._choice() or "", registry.DEFAULT)

    def build(self) -> Any:
        """A new model. A command with its own use for `--delay` first takes it out."""
        if "formula" not in self.given:
            raise SettingError('give a formula, as in -f "y ~ x".')
        announce_compiling()
        kind, given = self.kind, self._settings()
        if conflict := self._misfit(kind, given):
            raise SettingError(conflict)
        try:
            model = registry.model_class(kind)(**given)
        except FormulaError as error:
            raise FormulaError(f"{error}{_BACKTICKS * error.suggests_backticks}") from None
        if describe(model).target is None:
            raise SettingError(f"the formula needs a target to the left of its ~.{_BACKTICKS}")
        return registry.model_class(registry.KEYED)(model, self.by) if self.by else model

    def resume(self, path: Path) -> Any:
        """The saved model, provided that no option given contradicts it."""
        model = load_model(path)
        self.check_against(model, path)
        return model

    def resume_or_build(self, path: Path) -> Any:
        """The model in the file, or a new one if there is no such file."""
        if path.exists():
            return self.resume(path)
        if "formula" not in self.given:
            raise SettingError(
                f'{path} does not exist. To start it, give a formula, as in -f "y ~ x".'
            )
        return self.build()

    def check_against(self, model: Any, path: Path) -> None:
        """Refuse any option given that contradicts the model saved at `path`."""
        saved = settings.options_of(describe(model))
        keys = {"by": self.by} if self.by else {}
        for name, value in (dict.fromkeys(self.flags, True) | self._settings() | keys).items():
            if settings.canonical(name, value) != settings.canonical(name, saved.get(name)):
                raise SettingError(
                    f"{path} was made {settings.made_with(name, saved.get(name))}, and a model "
                    f"keeps its settings. Leave out {flag(name)}, or start a new model."
                )

    def _choice(self) -> str | None:
        """The option that asks for a kind of model, if one does."""
        given = {*self.flags, *self._settings()}
        first, second, *_ = (
            *(option for option in registry.options() if option in given),
            None,
            None,
        )
        if first and second:
            raise SettingError(f"{flag(first)} and {flag(second)} ask for different models.")
        return first

    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments that were given."""
        return {name: SETTINGS[name].argument(value) for name, value in self.given.items()}

    def _misfit(self, kind: str, given: Collection[str]) -> str | None:
        """Why the kind's constructor cannot take these arguments, if it cannot."""
        choice, taken = self._choice(), settings.defaults_of(kind)
        if spare := next((name for name in given if name not in taken), None):
            if choice:
                return f"{flag(spare)} does not go with {flag(choice)}, which has no such setting."
            return f"{flag(spare)} needs {settings.flags_that_take(spare)}."
        lacking = next((name for name in settings.needed_by(kind) if name not in given), None)
        return lacking and f"{flag(choice or 'formula')} needs {flag(lacking)}."


def load_model(path: Path) -> Any:
    """A saved model. A `Grid` with its owner's likelihood opens too, but cannot learn."""

    def own_likelihood(*_: object) -> NoReturn:
        raise SettingError(f"{path} needs its own likelihood function, so only Python can use it.")

    announce_compiling()
    try:
        return bs.load(path)
    except FormatError as error:
        try:
            return bs.load(path, likelihood=own_likelihood)
        except FormatError:
            raise error from None


def model_of_key(model: Any, labels: Sequence[str], path: Path) -> Any:
    """The model of the key that `--key` names, with a label for each key column."""
    columns = describe(model).keys
    if not columns:
        raise SettingError(f"{path} has no keys: it was not made with --by.")
    if len(labels) != len(columns):
        raise SettingError(f"give --key once for each key column of {path}: {', '.join(columns)}.")
    key = tuple(labels) if len(labels) > 1 else labels[0]
    if key in model:
        return model[key]
    from bayestream._models import interface

    keys = list(interface.keys(model))
    names = listed([*map(repr, keys)] or ["none"], _KEYS_LISTED)
    hint = suggestion(key, keys) if isinstance(key, str) else ""
    raise SettingError(f"{path} has no key {key!r}. Its keys are {names}.{hint}")


def check_up_to_date(path: Path) -> None:
    """Refuse a model that lacks rows which a killed `serve` had accepted."""
    from bayestream._store.journal import refuse_if_pending

    # While its writer lives, the file is a fair snapshot, and the journal is not ours to open.
    with suppress(InUseError):
        refuse_if_held(path)
        refuse_if_pending(path)


def warn_if_behind(path: Path) -> None:
    """Say if `serve` may hold rows that the file lacks. A reader takes no lock to find out."""
    from bayestream._store.journal import JournalError, journal_of, refuse_if_pending

    # While SQLite's log is there, only the writer may open the journal.
    if Path(f"{journal_of(path)}-wal").exists():
        say(
            f"Warning: {path} may lack the latest rows: bayestream serve is running on it, and "
            "saves every few seconds, or was killed, and saves when it is started again."
        )
        return
    try:
        refuse_if_pending(path)
    except JournalError as error:
        say(f"Warning: {error}")


def check_model_output(path: Path) -> None:
    """Refuse to save a model under a table's name, or over one that `stream` or `serve` needs."""
    from bayestream._store.journal import refuse_if_pending

    if path.name == "-" or path.name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        raise SettingError(
            f"-o {path} would hold the model, which is not a table. Name it like model.bayes. "
            "For the coefficients, see --json; for predictions, bayestream predict."
        )
    refuse_if_held(path)
    refuse_if_pending(path)


def save_model(model: Any, path: Path, *, continues_it: bool = False) -> None:
    """Replace a model file, unless a running `stream` or `serve` holds it.

    A model that continues the file keeps what those commands noted there, such as how far they
    had read: without it, they would learn the same rows again.
    """
    from bayestream._core import container
    from bayestream._store import checkpoint

    refuse_if_held(path)
    notes = checkpoint.progress_in(container.unpack(path.read_bytes())[0]) if continues_it else {}
    checkpoint.write(path, checkpoint.pack(model, notes))


def describe(model: Any) -> "Description":
    from bayestream._models import interface

    return interface.describe(model)


def request_for(model: Any, *, learning: bool, weight: str | None = None) -> Request:
    """The columns to read so that the model can learn, or only predict."""
    description = describe(model)
    needed = description.columns(learning)
    if weight is not None:
        needed[weight] = Kind.NUMBER
    if not description.takes_every_column:
        return Request(needed, False, learning)
    left_out = _subtracted(description.formula or "~ .", description.columns(learning=True))
    return Request(needed, True, learning, tuple(left_out - needed.keys()))


def _subtracted(formula: str, used: Collection[str]) -> set[str]:
    """The columns that a formula takes away from its dot, as in `y ~ . - id`."""
    from bayestream._formula.design import Design
    from bayestream._formula.tokens import Tokens

    tokens, names = Tokens(formula), set()
    while (token := tokens.take()).kind != "end":
        if token.kind in ("name", "quoted") and token.text not in used and not tokens.at("("):
            names.add(token.text)
    return names - Design(formula).with_dot(names).kinds.keys()


@contextmanager
def advising_on_yes_or_no(model: Any) -> Iterator[None]:
    """If a file's target is refused for being a yes or a no, say which model takes those."""
    from bayestream._formula.targets import ANSWERS

    try:
        yield
    except FileError as error:
        is_answer = (error.cell or "").lower() in {*ANSWERS, *ANSWERS.values()}
        if not (is_answer and error.column == describe(model).target):
            raise
        cause = f"{error.cell!r} is not a number. For a yes/no target, give --likelihood bernoulli."
        raise FileError(cause, error.source, error.row, error.column) from None


def known_labels(model: Any) -> dict[str, Collection[str]]:
    """The labels of each column that is a category or a key. Groups are open to new ones."""
    from bayestream._models import interface

    description = describe(model)
    levels, keys = description.design.codes, interface.key_labels(model)
    categories = {name: levels[name] for name in description.design.kinds if name in levels}
    return categories | {name: keys[name] for name in description.keys}


def scale_note(model: Any, original_scale: bool = False) -> str | None:
    """A sentence if predictions are not of the raw target. Refuses what cannot be undone."""
    check_scale(model, original_scale)
    if original_scale or (predicted := _transformed_target(model)) is None:
        return None
    return f"Predictions are of {predicted}, not of {describe(model).target} itself."


def check_scale(model: Any, original_scale: bool) -> None:
    from bayestream._distributions.scales import SCALES

    if not original_scale or (predicted := _transformed_target(model)) is None:
        return
    match describe(model).design.formula.target:
        case (function, ("column", _)) if function in SCALES:
            return
    raise SettingError(
        f"--original-scale undoes only {', '.join(SCALES)} of a column, and not {predicted}."
    )


def _transformed_target(model: Any) -> str | None:
    from bayestream._models.description import Outcome

    description = describe(model)
    return None if description.outcome is Outcome.YES_OR_NO else description.transformed_target


def curve_scale(description: "Description") -> str | None:
    """What a model's terms add up to, if it is not the raw target."""
    log_of = description.log_of
    return f"the log of the {log_of}" if log_of else description.transformed_target


def pooled_note(model: Any) -> str | None:
    """A sentence if the pooled model has answered rows in the place of their keys' own."""
    from bayestream._models import interface

    if not (rows := interface.describe(model).pooled_answers):
        return None
    return (
        f"The pooled model of all keys answered {counted(rows, 'row')}, whose own key was new or "
        "had too few rows."
    )
