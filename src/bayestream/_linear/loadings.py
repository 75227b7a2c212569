"""A curve's values at some rows, as a mean plus multiples of independent Normals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np


class Own(NamedTuple):
    """Loadings on Normals that only rows with the same key share, as those of one level do."""

    keys: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Loadings:
    """Loadings are in units of the noise's standard deviation.

    Attributes:
        mean: One for each row.
        shared: The loadings on Normals that all rows share, of shape (rows, Normals).
        own: The rest, by what they belong to. What is absent has loadings of 0.
        is_open: Whether the row leans on something of which nothing is known.
        drift: How each row's variance, in the target's units, changes with one standard error of
            the groups' variances, in each of their independent directions.
    """

    mean: np.ndarray
    shared: np.ndarray
    own: Mapping[object, Own]
    is_open: np.ndarray
    drift: np.ndarray

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def variances(self) -> np.ndarray:
        parts = self.shared, *(own.values for own in self.own.values())
        variances: np.ndarray = np.sum([np.einsum("ij,ij->i", p, p) for p in parts], axis=0)
        return variances

    def covariance(self, other: "Loadings") -> np.ndarray:
        """That of each of these rows with each of the other's."""
        covariance: np.ndarray = self.shared @ other.shared.T
        for name, mine in self.own.items():
            if (theirs := other.own.get(name)) is not None:
                covariance += (mine.keys[:, None] == theirs.keys) * (mine.values @ theirs.values.T)
        return covariance

    def difference(self) -> "Loadings":
        """The first of two rows less the second."""
        parts = [self.shared[0] - self.shared[1]]
        for keys, values in self.own.values():
            parts.append(values[0] - values[1] if keys[0] == keys[1] else values.ravel())
        shared = np.concatenate(parts)[None]
        return replace(self, mean=-np.diff(self.mean), shared=shared, own={})

    def draws(self, n: int, generator: np.random.Generator) -> np.ndarray:
        """Joint draws less the mean, of shape (n, rows)."""
        draws: np.ndarray = generator.standard_normal((n, self.shared.shape[1])) @ self.shared.T
        for keys, values in self.own.values():
            places: dict[object, int] = {}
            codes = [places.setdefault(key, len(places)) for key in keys.tolist()]
            for column in values.T:
                draws += generator.standard_normal((n, len(places)))[:, codes] * column
        return draws

    @classmethod
    def joined(cls, parts: Sequence["Loadings"]) -> "Loadings":
        own = {}
        for name, (keys, values) in {n: o for part in parts for n, o in part.own.items()}.items():
            each = [
                part.own.get(name)
                or Own(np.zeros(len(part), keys.dtype), np.zeros((len(part), values.shape[1])))
                for part in parts
            ]
            own[name] = Own(*map(np.concatenate, zip(*each, strict=True)))
        mean, shared, is_open, drift = (
            np.concatenate([getattr(part, field) for part in parts])
            for field in ("mean", "shared", "is_open", "drift")
        )
        return cls(mean, shared, own, is_open, drift)
