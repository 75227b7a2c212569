"""A regressor and a classifier for River."""

import copy
import math
from collections.abc import Hashable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from bayestream._core import undo
from bayestream._core.errors import SettingError
from bayestream._core.extras import importing
from bayestream._distributions.predictive import Predictive
from bayestream._distributions.student import StudentT
from bayestream._formula.design import warn_of_case_twins
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import read_target
from bayestream._hosts.features import Features
from bayestream._models import interface
from bayestream._models.adaptive.model import Adaptive
from bayestream._models.glm.model import GLM
from bayestream._models.priors import Prior
from bayestream._models.regression.model import Regression

with importing("river", "These estimators need River"):
    from river import base, proba

__all__ = ["BayesianClassifier", "BayesianRegressor"]


class _Estimator:
    """A model behind River's verbs."""

    def __init__(self, model: Regression | Adaptive | GLM) -> None:
        self.model, self._features = model, Features()

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float | None = None) -> None:
        """Learn one row. A weight `w` is a count: 2 equals the row twice."""
        row = self._features.familiar_row(x)
        y = math.nan if y is None else y
        if row is None:
            self._learn({key: [value] for key, value in x.items()}, 1, [y], w)
        else:
            self.model.learn_one(row, y, weight=w)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn the rows of a pandas, Polars or Arrow table, as `learn_one` would in turn."""
        frame = nw.from_native(X, eager_only=True)
        self._learn(_columns_of(frame), len(frame), y, w)

    def _learn(self, columns: Mapping[Any, Any], count: int, y: Any, w: Any) -> None:
        features, table, missing = self._features.encode(columns, count)
        design = features.widen(interface.describe(self.model).design)
        targets = np.where(missing, math.nan, read_target(design, table, y).array)
        # The model keeps new columns only if the rows prove sound.
        with undo.all_or_nothing():
            interface.widen(self.model, design)
            self.model.predict_then_learn(table, targets, weight=w)
            for key in (key for key in columns if features.kinds.get(key) == Kind.CATEGORY):
                warn_of_case_twins(str(key), features.levels(key), self._features.levels(key))
        self._features = features

    def _predictive(self, x: Mapping[Any, Any], noise: bool = True) -> Predictive:
        row = self._features.familiar_row(x)
        if row is not None:
            return self.model.predict_one(row, noise=noise)
        features, table, missing = self._features.encode({key: [x[key]] for key in x}, 1)
        if missing[0]:
            return StudentT(math.nan, math.nan, math.nan)
        is_known = features.names == self._features.names
        row = {name: float(table.column(name).array[0]) for name in table.names}
        model = self.model if is_known else self._widened_copy(features)
        return model.predict_one(row, noise=noise)

    def _means(self, frame: Any) -> np.ndarray:
        features, table, missing = self._features.encode(_columns_of(frame), len(frame))
        model = self._widened_copy(features)
        if isinstance(model, Adaptive):
            return np.where(missing, math.nan, model.predict(table).mean)
        # Between refits `predict_one` keeps the last prior. A replay with no targets does too.
        replay = model.predict_then_learn(table, np.full(len(frame), math.nan))
        return np.where(missing, math.nan, replay.mean)

    def _widened_copy(self, features: Features) -> Regression | Adaptive | GLM:
        twin = copy.deepcopy(self.model)
        interface.widen(twin, features.widen(interface.describe(twin).design))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        # Plain values and the model's own format, so that a pickle opens in later releases.
        return vars(self) | {"_features": (self._features.kinds, self._features.names)}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state, _features=Features(*state["_features"]))


class BayesianRegressor(_Estimator, base.MiniBatchRegressor):
    """Bayesian linear regression with an intercept, learned noise and nothing to tune or scale.

    Features may appear and vanish, and an absent one is zero. Text gets an indicator for each of
    its values. A row with None or NaN in it is skipped, and has no prediction.

    Args:
        prior: As for `Regression`.
        noise_std: The noise, if it is known.
        half_life: Lets rows fade, by half over this many later rows.
        window: Keeps exactly this many of the latest rows.
        adaptive: Follows drift with an `Adaptive` model, which takes none of the settings above.
        delay: For an adaptive model, how many further rows arrive before a row's target is known.

    Attributes:
        model: The `Regression` or `Adaptive` inside, to read its coefficients or save it.
    """

    def __init__(
        self,
        prior: Prior = "auto",
        noise_std: float | None = None,
        half_life: float | None = None,
        window: int | None = None,
        adaptive: bool = False,
        delay: int = 0,
    ) -> None:
        self.prior, self.noise_std = prior, noise_std
        self.half_life, self.window = half_life, window
        self.adaptive, self.delay = adaptive, delay
        if adaptive and (prior, noise_std, half_life, window) != ("auto", None, None, None):
            raise SettingError(
                "An adaptive model tunes itself: leave out prior, noise_std, half_life and window."
            )
        if delay and not adaptive:
            raise SettingError("delay is for an adaptive model: pass adaptive=True as well.")
        super().__init__(
            Adaptive(delay=delay)
            if adaptive
            else Regression(prior=prior, noise_std=noise_std, half_life=half_life, window=window)
        )

    def predict_one(self, x: Mapping[Any, Any]) -> float | None:  # type: ignore[override]
        """The predicted mean. With a missing value it is None, which River's scores pass over."""
        mean: float = self._predictive(x).mean
        return None if math.isnan(mean) else mean

    def predict_dist_one(self, x: Mapping[Any, Any]) -> Predictive:
        """The distribution of a new observation.

        It is a `Predictive`, and answers as River's `Gaussian` does too: it has `mu`, `sigma`,
        `mode` and `sample()`, and calling it gives the density.
        """
        return _Distribution(self._predictive(x), self.model.rows)

    def predict_many(self, X: Any) -> Any:
        """What `predict_one` gives for each row, or NaN, as a series of the table's library."""
        frame = nw.from_native(X, eager_only=True)
        return _like(frame, {"mean": self._means(frame)}).get_column("mean").to_native()


class BayesianClassifier(_Estimator, base.MiniBatchClassifier):
    """Bayesian logistic regression for True and False, with nothing to tune or scale.

    Features may appear and vanish, and an absent one is zero. Text gets an indicator for each of
    its values. A row with None or NaN in it is skipped: it has no probabilities, and no label.

    Args:
        prior: As for `GLM`.
        half_life: Lets rows fade, by half over this many later rows.

    Attributes:
        model: The `GLM` inside, to read its coefficients or save it.
    """

    def __init__(self, prior: Prior = "auto", half_life: float | None = None) -> None:
        self.prior, self.half_life = prior, half_life
        super().__init__(GLM(likelihood="bernoulli", prior=prior, half_life=half_life))

    def predict_proba_one(self, x: Mapping[Any, Any], **_: Any) -> dict[Any, float]:
        """The probabilities of False and of True, with the coefficients' uncertainty averaged in.

        With a missing value there are none: River's scores pass over an empty dict, but not NaN.
        """
        chance = self._predictive(x).mean
        return {} if math.isnan(chance) else {False: 1 - chance, True: chance}

    def predict_one(self, x: Mapping[Any, Any], **_: Any) -> bool | None:
        """The likelier label."""
        return _label(self._predictive(x).mean)

    def predict_interval_one(
        self, x: Mapping[Any, Any], level: float = 0.95
    ) -> tuple[float, float]:
        """The lower and upper ends of the central interval for the probability of True."""
        return self._predictive(x, noise=False).interval(level)

    def predict_proba_many(self, X: Any) -> Any:
        """What `predict_proba_one` gives for each row, as a table of the rows' own library.

        Its columns are False and True, or their names where a library's columns must be text.
        """
        frame = nw.from_native(X, eager_only=True)
        chances = self._means(frame)
        table = _like(frame, {"False": 1 - chances, "True": chances}).to_native()
        is_pandas = frame.implementation.is_pandas_like()
        return table.set_axis([False, True], axis="columns") if is_pandas else table

    def predict_many(self, X: Any) -> Any:
        """What `predict_one` gives for each row, as a series of the table's own library."""
        frame = nw.from_native(X, eager_only=True)
        labels = list(map(_label, self._means(frame).tolist()))
        return _like(frame, {"label": labels}).get_column("label").to_native()


def _label(chance: float) -> bool | None:
    return None if math.isnan(chance) else chance > 0.5


def _columns_of(frame: Any) -> dict[Hashable, Any]:
    return {key: frame.get_column(key).to_native() for key in frame.columns}


def _like(frame: Any, columns: Mapping[str, Any]) -> Any:
    """A table of these columns, in the frame's library and with its index."""
    series = (nw.new_series(*column, backend=frame.implementation) for column in columns.items())
    return frame.with_columns(*series).select(*columns)


class _Distribution(Predictive, proba.base.Distribution):
    """One row's predictive, under River's names as well as ours."""

    def __init__(self, predictive: Predictive, rows: int) -> None:
        self._predictive, self._rows = predictive, rows
        self.mean = self.mu = predictive.mean

    @property
    def std(self) -> float:
        std: float = self._predictive.std
        return std

    sigma = std

    @property
    def mode(self) -> float:
        """The median, which is the mode unless the errors are skewed."""
        return float(self.quantile(0.5))

    @property
    def n_samples(self) -> float:
        return self._rows

    def __call__(self, x: float) -> float:
        return math.exp(self.logpdf(x))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        return self._predictive.interval(level)

    def sample(self, n: int | None = None, seed: Any = None) -> Any:
        """One draw, or with `n`, an array of them."""
        draws = self._predictive.sample(1 if n is None else n, seed)
        return float(draws[0]) if n is None else draws

    def _quantile(self, q: np.ndarray) -> Any:
        return self._predictive.quantile(q)

    def _cdf(self, y: np.ndarray) -> Any:
        return self._predictive.cdf(y)

    def _logpdf(self, y: np.ndarray) -> Any:
        return self._predictive.logpdf(y)

    __str__ = Predictive.__repr__
