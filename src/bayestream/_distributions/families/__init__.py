"""The likelihood families. A new one is a subclass of `Family`, listed here."""

from collections.abc import Mapping
from typing import Any

from bayestream._core.errors import SettingError, suggestion
from bayestream._distributions.families.additive import Additive, Laplace, Normal, Student
from bayestream._distributions.families.base import Family
from bayestream._distributions.families.bernoulli import Bernoulli
from bayestream._distributions.families.counts import NegativeBinomial, Poisson
from bayestream._distributions.families.gamma import Gamma
from bayestream._distributions.families.sockets import Nuisance
from bayestream._distributions.families.tweedie import Tweedie

__all__ = [
    "FOR_GLMS",
    "FOR_GRIDS",
    "Additive",
    "Bernoulli",
    "Family",
    "Gamma",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Student",
    "Tweedie",
    "family_named",
]

_FAMILIES = Bernoulli, Poisson, NegativeBinomial, Gamma, Tweedie, Student, Normal, Laplace
FOR_GLMS: Mapping[str, type[Family]] = {kind.name: kind for kind in _FAMILIES if kind.site}
FOR_GRIDS: Mapping[str, type[Family]] = {kind.name: kind for kind in _FAMILIES if kind.log_density}
# The name in pickles of release 0.2.
Shape = Nuisance
_OTHER_NAMES = {
    "binomial": "bernoulli",
    "logistic": "bernoulli",
    "gaussian": "normal",
    "t": "student",
}


def family_named(name: Any, among: Mapping[str, type[Family]], otherwise: str) -> type[Family]:
    """`otherwise` tells users where a function of their own can go."""
    if isinstance(name, str) and name in among:
        return among[name]
    hint = suggestion(_OTHER_NAMES.get(str(name).lower(), str(name)), among)
    raise SettingError(
        f"likelihood is one of {', '.join(map(repr, among))}; got {name!r:.80}.{hint or otherwise}"
    )
