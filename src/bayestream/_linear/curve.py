"""What any solved linear model offers for contrasts, and for taking its curve apart by term."""

from abc import ABC, abstractmethod
from collections.abc import Collection

import numpy as np

from bayestream._distributions.student import StudentT
from bayestream._formula.design import Design
from bayestream._formula.expansion import NO_INPUT
from bayestream._formula.groups import Group
from bayestream._formula.rows import Rows


class Curve(ABC):
    """The curve is the centred columns times their coefficients. Offsets are no part of it.

    Attributes:
        design: That of the rows that the methods take.
        averages: The weighted mean of each centred column over the rows learned.
        centred_mean: The centred columns' coefficients, with the target's centre in the intercept.
    """

    design: Design
    averages: np.ndarray
    centred_mean: np.ndarray

    @abstractmethod
    def centred(self, matrix: np.ndarray) -> np.ndarray:
        """The design's columns of a block's matrix as the model holds them, perhaps in place."""

    @abstractmethod
    def linear(self, matrix: np.ndarray) -> StudentT:
        """The distribution of each row, of any combination of centred columns, times theirs."""

    def _columns_of(self, terms: Collection[str]) -> np.ndarray:
        """A mask of the columns of these terms."""
        mask = np.zeros(self.design.size, dtype=bool)
        for term in self.design.terms:
            mask[term.columns] = term.name in terms
        return mask

    def contrast(self, matrix: np.ndarray, rows: Rows, terms: Collection[str]) -> StudentT:
        """These terms at the first of two rows, less the same at the second.

        `matrix` has the rows' columns, and `rows` their groups.
        """
        first, second = self.centred(matrix)
        return self.linear(((first - second) * self._columns_of(terms))[None])

    def band(self, matrix: np.ndarray, rows: Rows, terms: Collection[str]) -> StudentT:
        """The sum of these terms at each row, less its average over the rows learned."""
        return self.linear((self.centred(matrix) - self.averages) * self._columns_of(terms))

    def parts(self, rows: Rows) -> dict[str, np.ndarray]:
        """Each term's share of the mean at each row, as a distance from its average."""
        terms = [term for term in self.design.terms if term.name != "Intercept"]
        parts = {term.name: np.empty(len(rows)) for term in terms}
        for block in rows.blocks():
            shares = (self.centred(block.matrix) - self.averages) * self.centred_mean
            shares[block.status == NO_INPUT] = np.nan
            for term in terms:
                parts[term.name][block.rows] = shares[:, term.columns].sum(axis=1)
        return parts

    @property
    def baseline(self) -> float:
        """The mean where every term is at its average."""
        return float(self.averages @ self.centred_mean)


def group_term(group: Group) -> str:
    """What a factor is called among the terms: `(1 + x | g)`."""
    names = ["1" if name == "Intercept" else name for name in group.names]
    bar = "||" if len(group.correlated) > 1 else "|"
    return f"({' + '.join(names if names[0] == '1' else ['0', *names])} {bar} {group.name})"
