"""What a model believes of its parameters, behind one interface."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._core.errors import SettingError
from bayestream._distributions.predictive import field_names

if TYPE_CHECKING:
    import pandas as pd


def frozen(array: np.ndarray) -> np.ndarray:
    """The array, made read-only."""
    array.flags.writeable = False
    return array


class Posterior(ABC):
    """An immutable snapshot of a model's belief. Arrays have one entry for each name.

    Attributes:
        names: The parameters.
        mean: Their means.
        std: Their standard deviations.
    """

    names: Any
    mean: Any
    std: Any

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A posterior is a snapshot: its {name} cannot be changed.")
        super().__setattr__(name, value)

    @abstractmethod
    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of each parameter's central interval."""

    @abstractmethod
    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        """Joint draws, of shape (n, parameters)."""

    @property
    def groups(self) -> dict[str, dict[str, float]]:
        """For each term such as `(1 | g)`, the standard deviation of its effects between levels."""
        return {}

    def effects(self, group: str, level: float = 0.95) -> "pd.DataFrame":
        """How far each level of a group lies from the population.

        Returns:
            A pandas data frame of `level`, `term`, `mean`, `std`, `lower` and `upper`, with a row
            for each effect of each level. Levels are text, in sorted order.
        """
        names = ", ".join(self.groups)
        known = f"Its groups are {names}." if names else "Its formula has no term such as (1 | g)."
        raise SettingError(f"The model has no group {group!r:.80}. {known}")

    def table(self, level: float = 0.95) -> "pd.DataFrame":
        """A pandas data frame of `mean`, `std`, `lower` and `upper`, indexed by name."""
        import pandas as pd

        return pd.DataFrame.from_dict(by_name(self, level), orient="index")

    def __repr__(self) -> str:
        return f"Posterior, with 95% intervals\n{self.table()!r}"

    def _repr_html_(self) -> str:
        return f"<p>Posterior, with 95% intervals</p>{self.table().to_html(max_rows=60, border=0)}"


def by_name(posterior: Posterior, level: float, **how: bool) -> dict[str, dict[str, float]]:
    """Each parameter's `mean`, `std`, `lower` and `upper`. `how` is for its `interval`."""
    ends = posterior.interval(level, **how)
    columns = np.column_stack([posterior.mean, posterior.std, *ends]).tolist()
    rows = (dict(zip(field_names(level, ()), values, strict=True)) for values in columns)
    return dict(zip(posterior.names, rows, strict=True))
