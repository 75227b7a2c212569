"""A formula's text as a stream of tokens."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from bayestream._core.errors import FormulaError
from bayestream._formula.expressions import PLAIN_NAME

MAX_CHARACTERS = 200_000
MAX_NESTING = 32

_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))"
    rf"|(?P<name>{PLAIN_NAME.pattern})|`(?P<quoted>[^`]+)`"
    r"""|(?P<mark>["'])(?P<text>.*?)(?P=mark)|(?P<sign>\*\*|\|\||[<>=!]=|\S)"""
)
_BACKTICKS = "A column name with spaces or signs in it goes in backticks, as in `Body Mass (g)`."
# What someone probably meant by a token that is out of place.
_ADVICE = {
    "=": "After the target write ~, as in y ~ x. To compare, write I(a == b).",
    "~": "A formula has only one ~.",
    ",": f"Join terms with +. {_BACKTICKS}",
    "in": f"For one of several labels, write max(g == 'a', g == 'b'). {_BACKTICKS}",
    **dict.fromkeys("“”‘’", "Use straight quotes, ' or \"."),
    **dict.fromkeys("−–—×", "Use the plain signs - and *."),
    **dict.fromkeys(
        ("&", "|", "||", "and", "or"),
        "For both, multiply: (a > 0) * (b > 0). For either: max(a > 0, b > 0).",
    ),
}


class Token(NamedTuple):
    kind: str
    text: str
    position: int


class Tokens:
    """A cursor over the tokens of a formula."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise FormulaError(
                f"The formula has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}."
            )
        self._text = text
        found = ((str(match.lastgroup), match) for match in _TOKEN.finditer(text))
        self._tokens = [Token(kind, match[kind], match.start()) for kind, match in found]
        self._tokens.append(Token("end", "", len(text)))
        self._depth = 0
        self.taken = 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self.taken + ahead, len(self._tokens) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self.taken += 1
        return token

    def at(self, *signs: str, ahead: int = 0) -> bool:
        token = self.peek(ahead)
        return token.kind == "sign" and token.text in signs

    def accept(self, *signs: str) -> str | None:
        """Take the next token if it is one of the signs."""
        return self.take().text if self.at(*signs) else None

    def accept_number(self, text: str) -> bool:
        """Take the next token if it is this number."""
        found = self.peek()[:2] == ("number", text)
        self.taken += found
        return found

    def function(self) -> str | None:
        """The name of the function whose call comes next, if one does."""
        kind, text, _ = self.peek()
        return text if kind == "name" and self.at("(", ahead=1) else None

    def holds_bar(self) -> bool:
        """Whether the bracket that was just opened has a `|` or `||` of its own."""
        depth = 0
        for position in range(self.taken, len(self._tokens)):
            kind, text, _ = self._tokens[position]
            if kind == "sign":
                depth += (text == "(") - (text == ")")
                if depth < 0 or (depth == 0 and text in ("|", "||")):
                    return depth == 0
        return False

    def expect(self, sign: str) -> None:
        if not self.accept(sign):
            self.unexpected(repr(sign))

    def unexpected(self, wanted: str) -> NoReturn:
        token = self.peek()
        if token.kind == "end":
            self.refuse(f"Expected {wanted}, but the formula ends.")
        if self.at("'", '"', "`"):
            self.refuse(f"This {token.text} is never closed.")
        advice = _ADVICE.get(token.text) if token.kind in ("sign", "name") else None
        if token.kind == "number":
            advice = f"Arithmetic goes inside I(), as in I(2 * x). {_BACKTICKS}"
        self.refuse(
            f"Expected {wanted}, but found {token.text!r}. {advice or _BACKTICKS}",
            suggests_backticks=advice is None or token.kind != "sign" or token.text == ",",
        )

    def refuse(
        self, reason: str, token: Token | None = None, *, suggests_backticks: bool = False
    ) -> NoReturn:
        """Raise, pointing at the token, or else at the next one."""
        position = (token or self.peek()).position
        nearby = self._text[max(position - 40, 0) : position + 20]
        message = f"{reason} (At character {position + 1} of the formula: {nearby!r})"
        raise FormulaError(message, suggests_backticks)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.refuse(f"The formula's nesting is deeper than the limit of {MAX_NESTING}.")
        yield
        self._depth -= 1
