"""A candidate as the textbook has it: full matrices, and one step at a time."""

import numpy as np
from scipy import stats

# Stands for a flat prior on the level.
VAGUE = 1e8


class Dense:
    """The states are the level, slope, deviation, coefficients, and a pair for each harmonic.

    Args:
        harmonics: Each one's period, its number, and its share of its season's variance.
    """

    def __init__(self, candidate, inputs, harmonics, constants):
        self.harmonics, self.constants, self.noise = harmonics, constants, 1 - candidate.level_gain
        settled = candidate.ar_shock_sd**2 / (1 - candidate.ar_coefficient**2)
        prior = [VAGUE, candidate.slope_sd**2, settled, *[100] * inputs]
        shocks = [
            candidate.level_gain**2,
            candidate.slope_shock_sd**2,
            candidate.ar_shock_sd**2,
            *[0] * inputs,
        ]
        for period, _, share in harmonics:
            prior += [share * candidate.season_sd**2] * 2
            shocks += [share * candidate.season_shock_sd**2 / period] * 2
        self.mean, self.covariance = np.zeros(len(prior)), np.diag(prior)
        self.shocks, self.move = np.diag(shocks), np.eye(len(prior))
        self.move[:2, 1], self.move[2, 2] = candidate.damping, candidate.ar_coefficient
        self.position, self.squares, self.rows, self.score = None, 0.0, 0.0, 0.0

    def regressors(self, position, inputs):
        angles = [2 * np.pi * position * number / period for period, number, _ in self.harmonics]
        return np.r_[1, 0, 1, inputs, np.column_stack([np.cos(angles), np.sin(angles)]).ravel()]

    def at(self, position):
        mean, covariance = self.mean, self.covariance
        for _ in range(0 if self.position is None else position - self.position):
            mean, covariance = self.move @ mean, self.move @ covariance @ self.move.T + self.shocks
        return mean, covariance

    def learn(self, position, inputs, y, weight=1.0, log_jacobian=0.0):
        (mean, covariance), x = self.at(position), self.regressors(position, inputs)
        error, variance = y - x @ mean, x @ covariance @ x + self.noise / weight
        if self.rows:
            degrees = min(self.rows, self.constants.evidence_degrees)
            spread = np.sqrt(variance * self.squares / self.rows)
            density = stats.t.logpdf(error, degrees, scale=spread) + log_jacobian
            self.score = self.constants.evidence_discount * self.score + density
        if self.position is not None:
            self.squares = self.constants.variance_discount * self.squares + error**2 / variance
            self.rows = self.constants.variance_discount * self.rows + 1
        gain = covariance @ x / variance
        self.mean, self.position = mean + gain * error, position
        self.covariance = covariance - np.outer(gain, gain) * variance

    def forecast(self, positions, inputs):
        """The means of some later rows, and their joint covariance."""
        xs = [self.regressors(*row) for row in zip(positions, inputs, strict=True)]
        states, joint = [self.at(position) for position in positions], np.zeros((len(xs),) * 2)
        for late, early in zip(*np.tril_indices(len(xs)), strict=True):
            between = np.linalg.matrix_power(self.move, positions[late] - positions[early])
            joint[late, early] = joint[early, late] = (
                xs[late] @ between @ states[early][1] @ xs[early]
            )
        means = np.array([x @ mean for x, (mean, _) in zip(xs, states, strict=True)])
        return means, (joint + self.noise * np.eye(len(xs))) * self.squares / self.rows
