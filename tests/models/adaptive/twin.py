"""The adaptive kernel in plain NumPy: dense matrices, textbook Kalman steps, and a queue.

It shares the kernel's constants and nothing else. It does not screen the opening rows.
"""

from collections import deque
from types import SimpleNamespace

import numpy as np

from bayestream._models.adaptive.kernels import dlm, kalman, quantiles, replay, stacking, volatility
from bayestream._models.adaptive.kernels.state import (
    LEVELS,
    LOGITS,
    OPENING_ROWS,
    VOLATILITY_REGRESSORS,
)


def squash(value):
    return value / (1 + np.abs(value) / 3)


def step(rate, count, share=1.0):
    return min(share * max(rate, 1 / count), 1)


class Filters:
    def __init__(self, size, prior):
        self.mean = np.zeros((8, size))
        self.cov = prior[:, None, None] * np.eye(size)
        self.chance = np.full(8, 1 / 8)

    def drifted(self, added, prior_share):
        """The covariances with `added` on their diagonals, drawn towards the prior."""
        diagonals = added[:, :, None] * np.eye(added.shape[1])
        return (self.cov + diagonals) / (1 + prior_share)[:, None, None]

    def learn(self, cov, x, target, variance, damping=1.0):
        gain = cov @ x
        total = (gain @ x + variance) * damping
        self.mean = self.mean + gain * ((target - self.mean @ x) / total)[:, None]
        self.cov = cov - gain[:, :, None] * gain[:, None, :] / total[:, None, None]

    def reweigh(self, errors, evidence):
        posterior = self.chance / (1 + evidence * errors**2 / 4)
        switching = kalman.SWITCHING * min(evidence, 1)
        self.chance = (1 - switching) * posterior / posterior.sum() + switching / 8


class Line(Filters):
    def __init__(self, size, intercept):
        super().__init__(size, np.zeros(8))
        self.intercept = intercept
        self.centre, self.inverse, self.last, self.moves, self.far = np.zeros((5, size))
        self.errors = np.zeros(8)

    def after(self, steps):
        added = steps * np.outer(dlm.SLOPE_DRIFT, self.inverse**2)
        if self.intercept:
            added[:, 0] = steps * dlm.LEVEL_DRIFT
        return self.drifted(added, steps * dlm.SLOPE_DRIFT / dlm.PRIOR)

    def start(self, x, y):
        if self.intercept:
            self.centre[1:] = self.last[1:] = x[1:]
            self.mean[:, 0], self.cov[:, 0, 0] = y, dlm.LEVEL_PRIOR

    def open(self, j, scale, moves):
        self.cov[:, j, :] = self.cov[:, :, j] = 0
        self.cov[:, j, j] = dlm.PRIOR / scale**2
        self.inverse[j], self.moves[j], self.far[j] = 1 / scale, moves, 0

    def follow(self, j, x, y):
        offsets = x - self.centre
        error = y - self.chance @ self.mean @ offsets
        if abs(error) > abs(error + self.chance @ self.mean[:, j] * offsets[j]):
            self.mean[:, j] = 0
        scale = abs(x[j])
        if self.intercept:
            self.mean[:, 0] += self.mean[:, j] * offsets[j]
            self.centre[j], scale = x[j], abs(x[j] - self.last[j]) or 1 / self.inverse[j]
        self.open(j, scale, 1)

    def admit(self, x, y):
        suspicion = 1.0
        for j in range(self.intercept, len(x)):
            offset = abs(x[j] - self.centre[j])
            if offset and not self.inverse[j]:
                self.open(j, offset, 0)
            distance = offset * self.inverse[j]
            self.far[j] = (self.far[j] + 1) * (distance > dlm.FAR)
            jitter = distance <= 1 / dlm.FAR and self.moves[j] >= dlm.SETTLED_MOVES
            if self.far[j] > min(self.moves[j], dlm.FAR_RUN):
                self.follow(j, x, y)
            elif self.far[j]:
                suspicion = max(suspicion, (distance / dlm.FAR) ** 2)
            elif x[j] != self.last[j] and not jitter:
                self.moves[j] += 1
                scale = 1 / self.inverse[j]
                scale += (min(offset, dlm.SCALE_CLIP * scale) - scale) / (self.moves[j] + 1)
                self.inverse[j] = 1 / scale
            self.last[j] = x[j]
        return suspicion

    def recentre(self, x, rate):
        change = np.eye(len(x))
        change[0, 1:] = rate * (x - self.centre)[1:]
        self.centre[1:] += change[0, 1:]
        self.mean, self.cov = self.mean @ change.T, change @ self.cov @ change.T

    def restart_lost(self, errors):
        self.errors += dlm.ERROR_RATE * (np.abs(errors) - self.errors)
        best, lost = self.errors.argmin(), self.errors > dlm.DIVERGED * self.errors.min()
        for part in (self.mean, self.cov, self.errors):
            part[lost] = part[best]


class Twin:
    def __init__(self, size, intercept, delay):
        self.line = Line(size, intercept)
        self.correction = Filters(12, stacking.PRIOR)
        self.noise = Filters(VOLATILITY_REGRESSORS + 2 * size, volatility.PRIOR)
        self.knots, self.lead, self.queue = quantiles.FIRST_KNOTS.copy(), delay + 1, deque()
        self.sizes, self.recent = np.zeros(3), np.zeros(4)
        self.learned = self.scored = self.errors = self.repeats = self.surprises = self.gaps = 0
        self.usual = self.height = self.spread = self.disagreement = self.leverage = 0.0
        self.gap = self.log_weight = 0.0
        self.clock = self.last_target = None

    def replay(self, matrix, targets, weights, times):
        """Each row's quantiles at LEVELS."""
        quantiles = []
        for row in zip(matrix, targets, weights, times, strict=True):
            said = self.forecast(row[0], row[3])
            scale = said.scale if self.scored >= replay.LEAST_SCORED else np.nan
            quantiles.append(said.mean + scale * said.knots)
            self.queue.append((said, *row))
            if len(self.queue) == self.lead:
                said, x, y, weight, time = self.queue.popleft()
                if weight > 0 and not np.isnan(y):
                    self.learn(said, x, y, weight, time)
        return np.array(quantiles)

    def steps(self, time, otherwise):
        return min(abs(time - self.clock) / self.gap, replay.LONGEST_GAP) if self.gap else otherwise

    def noise_inputs(self, said, x):
        position = squash((x - self.line.centre) * self.line.inverse) / 2
        return np.concatenate(
            [said.regressors, np.column_stack([position, np.abs(position)]).ravel()]
        )

    def forecast(self, x, time):
        offsets, steps = x - self.line.centre, self.steps(time, self.lead)
        said = SimpleNamespace(informed=self.learned > 0, unit=max(self.usual, self.sizes[2]))
        said.lines = self.line.mean @ offsets
        said.mean = said.centre = said.line = self.line.chance @ said.lines
        said.leverage = np.log1p(self.line.chance @ (self.line.after(steps) @ offsets @ offsets))
        outer = np.maximum(np.abs(LOGITS[1:]), np.abs(LOGITS[:-1]))
        gaps = np.diff(self.knots) * (1 + outer / max(self.errors, 1))
        knots = np.cumsum([0, *np.maximum(gaps, quantiles.LEAST_SLOPE * np.diff(LOGITS))])
        knots += self.knots[6] - knots[6]
        skew = quantiles.MEAN_WEIGHTS @ knots
        said.knots, said.scale, said.disagreement = knots - skew, 0.0, 0.0
        if not said.unit:
            return said
        recent = self.recent * min(1, 2 * self.lead / max(steps, 1))
        said.inputs = np.concatenate([said.lines - said.line, recent]) / said.unit
        said.corrected = said.line + said.unit * self.correction.mean @ said.inputs
        said.centre = self.correction.chance @ said.corrected
        base = max(self.sizes[2], volatility.LEAST_NOISE * said.unit)
        disagreement = min(np.abs(said.lines - said.line).mean() / base, 1 / volatility.LEAST_NOISE)
        said.disagreement = np.log(disagreement + volatility.RATIO_FLOOR)
        height = squash((said.centre - self.height) / (self.spread + base)) / 2
        said.regressors = [1, *np.log(self.sizes[:2] / base + volatility.RATIO_FLOOR)]
        said.regressors += [np.log(said.unit / base), height, abs(height)]
        said.regressors += [said.disagreement - self.disagreement]
        said.regressors += [squash((said.leverage - self.leverage) / 2)]
        said.logs = self.noise.mean @ self.noise_inputs(said, x)
        said.log = np.clip(
            self.noise.chance @ said.logs, -volatility.LOG_REACH, volatility.LOG_REACH
        )
        said.noise = max(base * np.exp(said.log), volatility.LEAST_NOISE * said.unit)
        novel = np.sum(((self.line.inverse == 0) & (offsets != 0))[int(self.line.intercept) :])
        variance = max(np.exp(said.leverage - self.leverage) / 2, 1)
        said.widening = np.sqrt(variance + novel * (1 + (self.spread / said.noise) ** 2))
        said.mean, said.scale = said.centre + skew * said.noise, said.noise * said.widening
        return said

    def advance(self, y, weight, time):
        self.learned += 1
        if time is not None and self.clock not in (None, time):
            self.gaps += 1
            gap = min(abs(time - self.clock), replay.GAP_CLIP * self.gap or np.inf)
            self.gap += step(replay.TYPICAL_RATE, self.gaps) * (gap - self.gap)
        steps = self.steps(time, time is None)
        self.repeats = (self.repeats + 1) * (y == self.last_target)
        self.clock, self.last_target = time, y
        rate = step(replay.TYPICAL_RATE, self.learned)
        self.log_weight += rate * (np.log(weight) - self.log_weight)
        return steps, weight / np.exp(self.log_weight)

    def learn(self, said, x, y, weight, time):
        steps, share = self.advance(y, weight, time)
        if self.learned == 1:
            self.line.start(x, y)
        suspicion = self.line.admit(x, y)
        offsets, limit = x - self.line.centre, np.inf
        if said.unit:
            said.outlier = replay.OUTLIER * max(said.noise, said.unit) * said.widening
            limit = said.outlier * 2.0**self.surprises
        elif self.learned > OPENING_ROWS:
            limit = replay.OUTLIER**2 * self.line.chance @ self.line.errors or np.inf
        errors = y - self.line.mean @ offsets
        surprise = min(abs(self.line.chance @ errors), abs(y - said.centre))
        damping = suspicion * max(surprise / limit, 1)
        self.scored += said.informed
        if said.informed and suspicion == 1:
            if said.unit:
                self.calibrate(said, x, y, share, limit)
            elif y != said.centre or self.errors:
                self.track(said, min(abs(y - said.centre), limit), share)
        self.line.learn(self.line.after(steps), offsets, y, 1 / share, damping)
        if self.line.intercept:
            self.line.recentre(x, step(dlm.CENTRE_RATE, self.learned) / suspicion)
        if not self.repeats and suspicion == 1:
            self.line.restart_lost(errors / damping)

    def calibrate(self, said, x, y, share, limit):
        error, evidence = abs(y - said.centre), share / self.lead
        self.surprises = (self.surprises + 1) * (error > said.outlier)
        latest = (np.clip(y, said.centre - limit, said.centre + limit) - said.line) / said.widening
        average = self.recent[3] + stacking.AVERAGE_RATE * (latest - self.recent[3])
        self.recent = np.array([latest, *self.recent[:2], average])
        self.line.reweigh((y - said.lines) / said.scale, evidence)
        quantiles = said.mean + said.scale * said.knots
        if self.repeats >= replay.STUCK and quantiles[3] <= y <= quantiles[9]:
            return
        self.correction.reweigh((y - said.corrected) / said.scale, evidence)
        if self.surprises <= 1:
            added = np.outer(stacking.DRIFT, np.ones(12))
            cov = self.correction.drifted(added, stacking.DRIFT / stacking.PRIOR)
            target, variance = (y - said.line) / said.unit, said.scale / said.unit / evidence
            self.correction.learn(cov, said.inputs, target, variance, max(error / limit, 1))
            inputs = self.noise_inputs(said, x)
            log = self.noise.chance @ self.noise.mean @ inputs
            log = np.clip(log, -volatility.LOG_REACH, volatility.LOG_REACH)
            target = (
                log + min(error / said.scale * np.exp(said.log - log), volatility.SCORE_CLIP) - 1
            )
            kept = self.noise.cov * (1 - volatility.DRIFT / volatility.PRIOR)[:, None, None]
            cov = (kept + volatility.DRIFT[:, None, None]) * np.eye(len(inputs))
            self.noise.learn(cov, inputs, target, self.lead**0.5 / share)
            self.noise.reweigh(target - said.logs, evidence)
        self.move_knots(said.knots, y <= quantiles, (y - said.centre) / said.scale, share)
        self.track(said, min(error, limit) / said.widening, share)

    def move_knots(self, issued, under, error, share):
        count = (
            self.errors * self.lead / (self.lead + quantiles.EAGERNESS - 1) + quantiles.PRIOR_ROWS
        )
        rate = min(step(quantiles.RATE, count), quantiles.LATE_RATE / self.lead)
        slopes = np.gradient(issued) / np.gradient(LOGITS) + quantiles.LEAST_STEP_SLOPE
        gains = np.minimum(share * rate / (LEVELS * (1 - LEVELS)), quantiles.LARGEST_STEP)
        past = np.where(under, error - self.knots, self.knots - error) >= quantiles.OVERSHOOT
        knots = self.knots + slopes * gains * (LEVELS - under) * ~past
        knots = self.knots = np.sort(np.clip(knots, -quantiles.REACH, quantiles.REACH))
        knots[0] = min(knots[0], knots[1] - quantiles.LEAST_TAIL * (knots[2] - knots[1]))
        knots[-1] = max(knots[-1], knots[-2] + quantiles.LEAST_TAIL * (knots[-2] - knots[-3]))

    def track(self, said, size, share):
        self.errors += 1
        if self.errors == 1:
            self.height, share = said.centre, 1
        slowed = np.array([volatility.BASE_RATE, volatility.USUAL_RATE]) / self.lead**0.5
        rates = volatility.FAST_RATE, volatility.MEDIUM_RATE, *slowed
        *rates, slow = (step(rate, self.errors, share) for rate in rates)
        self.sizes += rates * (size - self.sizes)
        if not self.repeats or self.errors == 1:
            self.sizes[2] = min(self.sizes[2], volatility.SIZE_RATIO * self.sizes[1])
            self.usual += slow * (size - self.usual)
            self.usual = min(self.usual, volatility.SIZE_RATIO * self.sizes[2])
        reach = volatility.SCORE_CLIP * (self.spread + self.usual)
        height = np.clip(said.centre - self.height, -reach, reach)
        self.height += slow * height
        self.spread += slow * (abs(height) - self.spread)
        self.disagreement += slow * (said.disagreement - self.disagreement)
        rise = min(said.leverage - self.leverage, volatility.LOG_REACH)
        self.leverage += step(volatility.BASE_RATE, self.errors, share) * rise
