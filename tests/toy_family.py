"""A model family that the library does not know, with a hidden state and a Kalman filter.

    x(t) = A x(t - 1) + b φ(u(t - 1)),    φ(u) = u / sqrt(1 + u²)
    y(t) = w · [x(t), 1] + d(t) + noise,   d(t) = FADE d(t - 1) + drift

Only w is learned. The filter tracks d, and its variance p is part of the state.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamgp.models.expressions import concat, sqrt, where
from streamgp.models.interface import Learner, first_values, register
from streamgp.models.stepwise import StepJacobians, StepModel

A, B = np.array([[0.6, -0.1], [1.0, 0.0]]), np.array([1.0, 0.0])
REST = np.linalg.solve(np.eye(2) - A, B)
FADE, DRIFT, NOISE = 0.6, 0.002, 0.003


def bent(u, root=np.sqrt):
    return u / root(1.0 + u * u)


@dataclass(frozen=True, eq=False)
class Toy(StepModel):
    """Its state is [x, d, p, the last mean, the last input]."""

    family = "toy"
    memory, longest_lag = 60, 1
    noise_std = np.sqrt([NOISE + DRIFT])

    outputs: tuple
    column: int  # of the input
    weights: np.ndarray
    scaling: np.ndarray

    def start(self, record):
        u, y = self.resting(record)[self.column], first_values(record)[self.outputs[0]]
        level = self.weights @ [*(REST * bent(u)), 1.0]
        return np.array([*(REST * bent(u)), np.nan_to_num(y - level), 1.0, 0.0, u])

    def step(self, state, sample):
        x, d, p = A @ state[:2] + B * bent(state[5]), FADE * state[2], FADE**2 * state[3] + DRIFT
        mean, y, u = self.weights @ [*x, 1.0] + d, sample[self.outputs[0]], sample[self.column]
        if not np.isnan(y):
            d, p = d + p / (p + NOISE) * (y - mean), p * NOISE / (p + NOISE)
        return np.array([mean]), np.array([*x, d, p, mean, state[5] if np.isnan(u) else u])

    def step_jacobians(self, state, sample):
        """In the coordinates [x, d, the last input]."""
        a, b = np.zeros((4, 4)), np.zeros((4, len(sample)))
        a[:2, :2], a[:2, 3], a[2, 2] = A, B * (1 + state[5] ** 2) ** -1.5, FADE
        c, p = np.array([*self.weights[:2], 1.0, 0.0]) @ a, FADE**2 * state[3] + DRIFT
        b[2, self.outputs[0]], b[3, self.column] = p / (p + NOISE), 1.0
        a[2] -= p / (p + NOISE) * c
        return StepJacobians(a, b, c[None], np.zeros((1, len(sample))))

    def hidden(self, state):
        return state[:5]

    def trace(self, past, hidden, measured):
        (o,), d, p = self.outputs, hidden[2], hidden[3]
        gain = measured[o] * p / (p + NOISE)
        d, p = FADE * (d + gain * (past[o][1] - hidden[4])), FADE**2 * (1 - gain) * p + DRIFT
        x = A @ hidden[:2] + B * bent(past[self.column][1], sqrt)
        mean = self.weights @ concat([x, 1.0]) + d
        return concat([mean]), concat([x, d, p, mean])

    def trace_start(self, first, measured):
        (o,), x = self.outputs, REST * bent(first[self.column], sqrt)
        offset = where(measured[o], first[o] - self.weights @ concat([x, 1.0]), 0.0)
        return concat([x, offset, 1.0, 0.0])

    def size(self, output):
        return len(self.weights)

    def reads(self, output):
        return {(self.column, 1), (output, 1)}


@register
@dataclass(eq=False)
class ToyLearner(Learner):
    family = Toy.family

    output: int
    column: int
    scaling: np.ndarray
    gram: np.ndarray  # of [x, 1, y]
    state: np.ndarray = None

    def model(self):
        weights = np.linalg.solve(self.gram[:3, :3] + 1e-3 * np.eye(3), self.gram[:3, 3])
        return Toy((self.output,), self.column, weights, self.scaling)

    def learn(self, record, first, time, forgetting):
        model = self.model()
        for sample in record[first:]:
            self.state = model.step(self.state, sample)[1]
            row = np.array([*self.state[:2], 1.0, sample[self.output]])
            if not np.isnan(row[3]):
                self.gram = forgetting * self.gram + np.outer(row, row)

    def cleared(self):
        return replace(self, gram=0 * self.gram)

    def merged(self, fork):
        return replace(self, gram=self.gram + fork.gram)

    def mismatch(self, fork, names):
        return None if fork.output == self.output else "its toy predicts another output"
