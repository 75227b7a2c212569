"""Bayesian linear regression as the textbook has it: Bishop's Pattern Recognition, section 3.3."""

import numpy as np

from bayestream._core.schema import SUM, Array, read_arrays, require
from bayestream._distributions.student import StudentT
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._models import registry
from bayestream._models.row_model import RowModel


class Textbook(RowModel):
    """Known noise, and the same Normal prior on every coefficient."""

    _kind = "Textbook"

    def __init__(self, formula=None, *, noise_std=1.0, prior_std=10.0):
        super().__init__(formula)
        self._design.require_plain(self._kind)
        self._noise_std, self._prior_std = noise_std, prior_std
        # All that the rows have to say: the cross-products of [X y].
        self._products = np.zeros((self._design.size + 1,) * 2)

    def _posterior(self, products):
        """The coefficients' mean and covariance."""
        data = products / self._noise_std**2
        precision = data[:-1, :-1] + np.eye(len(data) - 1) / self._prior_std**2
        covariance = np.linalg.inv(precision)
        return covariance @ data[:-1, -1], covariance

    def _predictive(self, products, x, noise):
        """The mean and the variance at each row of x."""
        mean, covariance = self._posterior(products)
        return x @ mean, np.sum(x @ covariance * x, axis=1) + noise * self._noise_std**2

    def _learn(self, rows):
        z, weights, _ = _arrays(rows)
        self._products = self._products + (z.T * weights) @ z

    def _replay(self, rows):
        z, weights, status = _arrays(rows)
        moments = np.empty((2, len(z)))
        for at, row in enumerate(z):
            moments[:, [at]] = self._predictive(self._products, row[None, :-1], noise=True)
            self._products = self._products + weights[at] * np.outer(row, row)
        return _normal(*moments, status)

    def _predict(self, rows, noise):
        z, _, status = _arrays(rows)
        return _normal(*self._predictive(self._under(rows.design), z[:, :-1], noise), status)

    def _under(self, design):
        """The cross-products under a design with more levels, which have had no rows."""
        places = np.append(self._design.positions_in(design), design.size)
        kept, products = places >= 0, np.zeros((design.size + 1,) * 2)
        products[np.ix_(places[kept], places[kept])] = self._products[np.ix_(kept, kept)]
        return products

    def _widen(self, design):
        self._products = self._under(design)

    def _why_not_mergeable(self):
        return None

    def _absorb(self, other):
        self._products = self._products + other._under(self._design)

    def _estimates(self, level):
        mean, covariance = self._posterior(self._products)
        table = _normal(mean, np.diag(covariance), COMPLETE).table(level)
        coefficients = table.set_axis(self._design.names).to_dict("index")
        return {"noise_std": self._noise_std, "coefficients": coefficients}

    def _settings(self):
        spreads = {"noise_std": self._noise_std, "prior_std": self._prior_std}
        return {"formula": self._design.text, **spreads}

    def _state(self):
        return {}, {"products": self._products}

    def _set_state(self, state, arrays):
        schema = {"products": Array(*self._products.shape, of=SUM)}
        products = self._products = read_arrays(schema, arrays)["products"]
        lowest = np.linalg.eigvalsh(products + products.T)[0]
        require(lowest >= -1e-9 * products.trace(), "no rows have its cross-products")


def _arrays(rows):
    """[X y], the weights, with 0 for a row that is not to be learned, and each row's status."""
    block = rows.expanded()
    weights = np.where(block.status == COMPLETE, block.weights, 0)
    return block.matrix[:, : rows.design.size + 1], weights, block.status


def _normal(mean, variance, status):
    known = np.where(status == NO_INPUT, np.nan, 1)
    return StudentT(mean * known, np.sqrt(variance) * known, np.full(len(mean), np.inf))


registry.register(Textbook, option="textbook")
