"""A regressor and a classifier for scikit-learn."""

from typing import Any, Self

import numpy as np

from bayestream._core import undo
from bayestream._core.errors import DataError, SettingError
from bayestream._core.extras import importing
from bayestream._distributions.predictive import Predictive
from bayestream._models import interface
from bayestream._models.glm.model import GLM
from bayestream._models.priors import Prior
from bayestream._models.regression.model import Regression

with importing("sklearn", "These estimators need scikit-learn 1.6 or later"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["BayesianClassifier", "BayesianRegressor"]


class _Estimator(BaseEstimator):
    """A model of dense, numeric columns, which `_new_model` makes. Once fitted, it is `model_`."""

    fit_intercept: bool
    model_: Any

    def _formula(self) -> str | None:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise SettingError(f"fit_intercept is True or False; got {self.fit_intercept!r:.80}.")
        return None if self.fit_intercept else "~ . - 1"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows afresh. Weights are counts: 2 equals the row twice."""
        if sample_weight is not None and not np.asarray(sample_weight).any():
            raise DataError("sample_weight is zero for every row, which leaves nothing to fit.")
        return self._learn(X, y, sample_weight, afresh=True)

    def _learn(self, X: Any, y: Any, weights: Any, afresh: bool, classes: Any = None) -> Self:
        # Validation notes the new columns, which must not be left beside an old model.
        with undo.all_or_nothing():
            undo.keep_attributes(self)
            model = self._new_model() if afresh else self.model_
            is_numeric = is_regressor(self)
            X, y = validate_data(self, X, y, reset=afresh, dtype=np.float64, y_numeric=is_numeric)
            y = self._targets(y, classes, afresh)
            if weights is not None and not np.isscalar(weights):
                weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
            self.model_ = model.learn(self._columns(X), y, weight=weights)
        return self

    def _targets(self, y: np.ndarray, classes: Any, afresh: bool) -> np.ndarray:
        return y

    def _predictive(self, X: Any, noise: bool = True) -> Predictive:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64)
        predictive: Predictive = self.model_.predict(self._columns(X), noise=noise)
        return predictive

    def _coefficients(self) -> tuple[float, np.ndarray]:
        """The intercept, or 0 without one, and each column's."""
        check_is_fitted(self)
        means, design = self.model_.posterior.mean, interface.describe(self.model_).design
        intercept = float(means[0]) if design.has_intercept else 0.0
        return intercept, means[-self.n_features_in_ :].copy()

    def _columns(self, X: np.ndarray) -> Any:
        """The columns under their names, if those tell the coefficients apart; else by place."""
        names = getattr(self, "feature_names_in_", ())
        are_distinct = len({*names} - {"Intercept"}) == X.shape[1]
        return dict(zip(names, X.T, strict=True)) if are_distinct else X


class BayesianRegressor(RegressorMixin, _Estimator):
    """Bayesian linear regression with intervals, and a `partial_fit` that equals `fit`.

    It stands in for `BayesianRidge`. As there, `X` is dense, numeric and finite.

    Args:
        prior: As for `Regression`. A prior that names coefficients uses `Intercept` and a data
            frame's column names, or `x0`, `x1` and so on for an array.
        noise_std: The noise, if it is known.
        fit_intercept: Whether the line may miss the origin.
        half_life: Lets rows fade, by half over this many later rows.
        window: Keeps exactly this many of the latest rows.

    Attributes:
        model_: The fitted `Regression`, to read its posterior, merge it or save it.
        n_features_in_: The number of columns of `X`.
        feature_names_in_: Their names, if all are text.
    """

    def __init__(
        self,
        *,
        prior: Prior = "auto",
        noise_std: float | None = None,
        fit_intercept: bool = True,
        half_life: float | None = None,
        window: int | None = None,
    ) -> None:
        self.prior = prior
        self.noise_std = noise_std
        self.fit_intercept = fit_intercept
        self.half_life = half_life
        self.window = window

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn more rows, with the result of one `fit` on all so far.

        The parameters stay those of the first call, or of the last `fit`.
        """
        return self._learn(X, y, sample_weight, afresh=not hasattr(self, "model_"))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predicted means; with `return_std`, also a new observation's standard deviations.

        Those are infinite while the rows are too few to tell.
        """
        predictive = self._predictive(X)
        return (predictive.mean, predictive.std) if return_std else predictive.mean

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval for a new observation at each row."""
        return self._predictive(X).interval(level)

    @property
    def coef_(self) -> np.ndarray:
        """The posterior mean of each column's coefficient."""
        return self._coefficients()[1]

    @property
    def intercept_(self) -> float:
        """The posterior mean of the intercept; 0 without one."""
        return self._coefficients()[0]

    def _new_model(self) -> Regression:
        return Regression(
            self._formula(),
            prior=self.prior,
            noise_std=self.noise_std,
            half_life=self.half_life,
            window=self.window,
        )


class BayesianClassifier(ClassifierMixin, _Estimator):
    """Bayesian logistic regression for two classes, with an interval on each probability.

    It stands in for `LogisticRegression`, with no `C` to search for: for many columns, `"ridge"`
    learns how much to shrink. `X` is dense, numeric and finite.

    Args:
        prior: As for `GLM`. A prior that names coefficients uses `Intercept` and a data frame's
            column names, or `x0`, `x1` and so on for an array.
        fit_intercept: Whether the odds may be other than even at the origin.
        half_life: Lets rows fade, by half over this many later rows.

    Attributes:
        model_: The fitted `GLM`, to read its posterior, merge it or save it.
        classes_: The two labels, sorted. The model's 1 is the second.
        n_features_in_: The number of columns of `X`.
        feature_names_in_: Their names, if all are text.
    """

    def __init__(
        self, *, prior: Prior = "auto", fit_intercept: bool = True, half_life: float | None = None
    ) -> None:
        self.prior = prior
        self.fit_intercept = fit_intercept
        self.half_life = half_life

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn more rows, with nearly the result of one `fit` on all so far.

        The first call needs `classes` unless its rows have both. The parameters stay those of
        that call, or of the last `fit`.
        """
        return self._learn(X, y, sample_weight, afresh=not hasattr(self, "model_"), classes=classes)

    def predict(self, X: Any) -> np.ndarray:
        """The likelier label of each row."""
        is_second = self._predictive(X).mean > 0.5
        return np.take(self.classes_, is_second.astype(np.intp))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, with the coefficients' uncertainty averaged in."""
        predictive = self._predictive(X)
        return np.column_stack([predictive.cdf(0), predictive.mean])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class, by `predict_proba`."""
        logs = np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny))
        return np.diff(logs)[:, 0]

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval for the second class's probability."""
        return self._predictive(X, noise=False).interval(level)

    @property
    def coef_(self) -> np.ndarray:
        """The posterior mean of each column's coefficient, of shape (1, columns)."""
        return self._coefficients()[1][None]

    @property
    def intercept_(self) -> np.ndarray:
        """The posterior mean of the intercept, of shape (1,); 0 without one."""
        return np.array([self._coefficients()[0]])

    def _new_model(self) -> GLM:
        formula = self._formula()
        return GLM(formula, likelihood="bernoulli", prior=self.prior, half_life=self.half_life)

    def _targets(self, y: np.ndarray, classes: Any, afresh: bool) -> np.ndarray:
        """Note the two classes, and say which labels are the second."""
        check_classification_targets(y)
        known = [] if afresh else [self.classes_]
        self.classes_: np.ndarray = _two_classes(y, *known, *[classes] * (classes is not None))
        return np.asarray(y == self.classes_[1])


def _two_classes(*labels: Any) -> np.ndarray:
    classes: np.ndarray = unique_labels(*labels)
    if len(classes) > 2:
        raise DataError(
            f"Only binary classification is supported, and the labels are {classes.tolist()!r:.80}."
            " For more than two, wrap the estimator in a OneVsRestClassifier."
        )
    if len(classes) < 2:
        raise DataError(
            f"The rows have only one class, {classes.tolist()[0]!r:.80}. To start on such rows, "
            "name both with partial_fit(X, y, classes=[...])."
        )
    return classes
