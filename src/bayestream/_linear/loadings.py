"""A curve's values at some rows, as a mean plus multiples of independent Normals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Local(NamedTuple):
    """Loadings on Normals that only rows with the same key share, as those of one level do."""

    keys: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Loadings:
    """Loadings are in units of the noise's standard deviation.

    Attributes:
        mean: One for each row.
        shared: The loadings on Normals that all rows share, of shape (rows, Normals).
        local: The rest, by what they belong to. What is absent has loadings of 0.
        is_unknown: Whether the row is not estimable.
        variance_slopes: How each row's variance changes with one standard error of the groups'
            variance components, in each of their independent directions.
        degrees: Each row's degrees of freedom, if they are not the model's own.
    """

    mean: np.ndarray
    shared: np.ndarray
    local: Mapping[object, Local]
    is_unknown: np.ndarray
    variance_slopes: np.ndarray
    degrees: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def variances(self) -> np.ndarray:
        parts = self.shared, *(part.values for part in self.local.values())
        variances: np.ndarray = np.sum([np.einsum("ij,ij->i", p, p) for p in parts], axis=0)
        return variances

    def covariance(self, other: "Loadings") -> np.ndarray:
        """That of each of these rows with each of the other's."""
        covariance: np.ndarray = self.shared @ other.shared.T
        for name, mine in self.local.items():
            if (theirs := other.local.get(name)) is not None:
                covariance += (mine.keys[:, None] == theirs.keys) * (mine.values @ theirs.values.T)
        return covariance

    def total(self) -> "Loadings":
        """The sum of the rows, which must not share a key unless their loadings on it are 0."""
        local = (part.values.ravel() for part in self.local.values())
        shared = np.concatenate([self.shared.sum(axis=0), *local])[None]
        mean, is_unknown = self.mean.sum(keepdims=True), np.array([self.is_unknown.any()])
        return Loadings(mean, shared, {}, is_unknown, self.variance_slopes[:1])

    def draws(self, n: int, generator: np.random.Generator) -> np.ndarray:
        """Joint draws less the mean, of shape (n, rows)."""
        draws: np.ndarray = generator.standard_normal((n, self.shared.shape[1])) @ self.shared.T
        for keys, values in self.local.values():
            places: dict[object, int] = {}
            codes = [places.setdefault(key, len(places)) for key in keys.tolist()]
            for column in values.T:
                draws += generator.standard_normal((n, len(places)))[:, codes] * column
        return draws

    @classmethod
    def joined(cls, parts: Sequence["Loadings"]) -> "Loadings":
        local = {}
        for name, (keys, values) in {n: o for part in parts for n, o in part.local.items()}.items():
            each = [
                part.local.get(name)
                or Local(np.zeros(len(part), keys.dtype), np.zeros((len(part), values.shape[1])))
                for part in parts
            ]
            local[name] = Local(*map(np.concatenate, zip(*each, strict=True)))
        mean, shared, is_unknown, variance_slopes = (
            np.concatenate([getattr(part, field) for part in parts])
            for field in ("mean", "shared", "is_unknown", "variance_slopes")
        )
        degrees = [part.degrees for part in parts if part.degrees is not None]
        return cls(
            mean,
            shared,
            local,
            is_unknown,
            variance_slopes,
            np.concatenate(degrees) if degrees else None,
        )
