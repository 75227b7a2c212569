"""What bayestream raises and warns of."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Final

NO_VALUE: Final = object()
# Under this, two words share only some letters, as `village` and `age` do.
_LEAST_LIKENESS = 0.64


class Error(Exception):
    """The base of every error that bayestream raises on purpose."""


class DataError(Error, ValueError):
    """The rows cannot be used as they are. The model is left as it was.

    Attributes:
        cause: What is wrong, without its place.
        column: The column at fault, if there is one.
        row: The position of the row at fault in the call's data, from 0, if there is one.
    """

    def __init__(self, cause: str, column: str | None = None, row: int | None = None) -> None:
        super().__init__(cause, column, row)
        self.cause, self.column, self.row = cause, column, row

    def __str__(self) -> str:
        places = [] if self.column is None else [f"column {self.column!r}"]
        places += [] if self.row is None else [f"row {self.row}"]
        return f"{', '.join(places)}: {self.cause}" if places else self.cause

    def at(self, row: int | None) -> "DataError":
        """The same error, with its row counted in another table."""
        return DataError(self.cause, self.column, row)


class FormulaError(Error, ValueError):
    """A formula is malformed, too large, or asks for a function that does not exist.

    Attributes:
        suggests_backticks: Whether a column's name may only lack its backticks.
    """

    def __init__(self, message: str, suggests_backticks: bool = False) -> None:
        super().__init__(message)
        self.suggests_backticks = suggests_backticks


class MergeError(Error, ValueError):
    """The models differ in kind or settings, or their result depends on the order of rows."""


class FormatError(Error, ValueError):
    """The bytes are not a whole model file that this release can read."""


class SettingError(Error, ValueError):
    """An argument is out of range, or does not go with another."""


class DataWarning(UserWarning):
    """The rows were used, but something about them deserves a look."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to a misspelt word; empty if none is near."""
    word, folded = word.casefold().strip(), {one.casefold().strip(): one for one in choices}
    candidates = difflib.get_close_matches(word, folded, n=10, cutoff=0.5)
    near = {one: score for one in candidates if (score := _likeness(word, one)) >= _LEAST_LIKENESS}
    return f" Did you mean {folded[max(near, key=near.__getitem__)]!r}?" if near else ""


def _likeness(word: str, choice: str) -> float:
    """difflib's ratio with Winkler's bonus for a common start, which a misspelling mostly keeps."""
    ratio = difflib.SequenceMatcher(None, choice, word).ratio()
    common = sum(word[:length] == choice[:length] for length in range(1, 5))
    return ratio + 0.1 * common * (1 - ratio)


def _in_python(name: str, value: Any) -> str:
    if value is NO_VALUE:
        return name
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


# For the whole process, since a host's threads all speak to one user.
_spellings: list[Callable[[str, Any], str]] = [_in_python]


def setting(name: str, value: Any = NO_VALUE) -> str:
    """A setting for a message, as its reader would type it: `window=60`, or `--window 60`."""
    return _spellings[-1](name, value)


@contextmanager
def spelling_settings(spell: Callable[[str, Any], str]) -> Iterator[None]:
    """Have `setting` spell names and values this way."""
    _spellings.append(spell)
    try:
        yield
    finally:
        _spellings.remove(spell)
