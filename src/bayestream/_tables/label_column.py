"""A column of text to the labels of a category."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula.kinds import resembles_date, resembles_number
from bayestream._tables.arrays import from_numpy, nulled, respelled
from bayestream._tables.missing import LABEL_MARKERS, is_among, without_markers
from bayestream._tables.numbers import BOOLEANS
from bayestream._tables.problems import quoted
from bayestream._tables.text_column import SAMPLE, TextColumn

_CURRENCY_WORD = r"(?:kr|Rs|Rp|R|RM|Fr|zł|AUD|BRL|CAD|CNY|DKK|INR|MXN|NOK|NZD|PLN|SEK|ZAR)\.? "
_PERHAPS_QUANTITY = re.compile(
    # What starts as a number does, such as "12 miles" or "1/2", but for a range such as "10-19".
    rf"(?!\d+ ?[-–] ?\d+$)(?:\W{{0,3}}|{_CURRENCY_WORD})\d.{{0,30}}"
    # What has a year in it: a season, or a date in another language.
    r"|(?:.*\W)?(?:19|20)\d\d(?:\D.{0,12})?"
)


class LabelColumn(TextColumn):
    """Labels, which stay as written: `007` is not `7`."""

    def read(self) -> pa.Array:
        """The cells trimmed, and null where missing."""
        # Each different label is cleaned once.
        encoded = self.text.dictionary_encode()
        labels = without_markers(encoded.dictionary, (), self.options.na)
        if self.block.from_sheet and not self.options.na:
            labels = self._without_markers(labels)
        labels = self._with_booleans(labels)
        if self.name in self.spellings.guessed_categories:
            self._remark_on_quantities(labels.drop_null()[:SAMPLE].to_pylist())
        return labels.take(encoded.indices)

    def _without_markers(self, labels: pa.Array) -> pa.Array:
        missing = is_among(pc.ascii_lower(labels), LABEL_MARKERS)
        markers = labels.filter(from_numpy(missing)).to_pylist()
        unknown = tuple(marker for marker in markers if marker not in self._known)
        if unknown:
            advice = 'If it is a label, give --na "".'
            self.warn("marker", f"{unknown[0]!r} is taken as missing. {advice}")
        return nulled(labels, is_among(labels, unknown))

    def _with_booleans(self, labels: pa.Array) -> pa.Array:
        """True and false as the model knows them; else, in a sheet, as other formats' 1 and 0."""
        words = labels.filter(from_numpy(is_among(pc.ascii_lower(labels), tuple(BOOLEANS))))
        levels = {}
        for word in words.to_pylist():
            digit = f"{BOOLEANS[word.lower()]:g}"
            spellings = (word, word.lower(), word.title(), word.upper(), digit)
            usual = digit if self.block.from_sheet else word
            levels[word] = next((one for one in spellings if one in self._known), usual)
        return respelled(labels, levels) if levels else labels

    @property
    def _known(self) -> Collection[str]:
        return self.options.known.labels.get(self.name, ())

    def _remark_on_quantities(self, labels: list[str]) -> None:
        odd = [label for label in labels if resembles_number(label) or resembles_date(label)]
        doubtful = [label for label in labels if _PERHAPS_QUANTITY.fullmatch(label)]
        if not odd and 2 * len(doubtful) > len(labels):
            odd = doubtful
        if odd:
            advice = f"Write {self.as_category()} if that is meant."
            self.warn("mixed", f"taken as a category, though it holds {quoted(odd[0])}. {advice}")
