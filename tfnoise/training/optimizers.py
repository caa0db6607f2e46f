"""Update rules, and the optimiser that applies them. Keras's differ from the papers' in how they decay weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from tfnoise.runtime.backend import keras, tf


class Rule(Protocol):
    slots: ClassVar[tuple[str, ...]]  # state shaped like the weight, which starts at zero

    def apply(
        self, weight: tf.Variable, gradient: tf.Tensor, state: Sequence[tf.Variable], rate: tf.Tensor, step: tf.Tensor
    ) -> None:
        """`step` is a float that counts from 1."""


type RuleFor = Callable[[str, int], Rule | None]  # from a weight's name and its number of axes


@dataclass(frozen=True)
class SGD:
    """As in PyTorch: v = momentum v + g + decay w; w -= rate v."""

    momentum: float
    decay: float
    slots: ClassVar[tuple[str, ...]] = ("velocity",)

    def apply(
        self, weight: tf.Variable, gradient: tf.Tensor, state: Sequence[tf.Variable], rate: tf.Tensor, step: tf.Tensor
    ) -> None:
        tf.raw_ops.ResourceApplyMomentum(
            var=weight.handle,
            accum=state[0].handle,
            lr=rate,
            grad=gradient + self.decay * weight,
            momentum=self.momentum,
        )


@dataclass(frozen=True)
class Adam:
    """Kingma and Ba 2015, at `factor` times the recipe's rate."""

    factor: float = 1.0
    beta1: float = 0.9
    beta2: float = 0.99
    slots: ClassVar[tuple[str, ...]] = ("mean", "square")

    def apply(
        self, weight: tf.Variable, gradient: tf.Tensor, state: Sequence[tf.Variable], rate: tf.Tensor, step: tf.Tensor
    ) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=state[0].handle,
            v=state[1].handle,
            beta1_power=self.beta1**step,
            beta2_power=self.beta2**step,
            lr=rate * self.factor,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=1e-8,
            grad=gradient,
        )


@dataclass(frozen=True)
class Muon:
    """Jordan et al. 2024: Nesterov momentum, orthogonalised. The weight keeps its norm, and the rate is the
    step's size relative to that norm, so no layer needs a rate of its own or any decay."""

    factor: float = 1.0
    momentum: float = 0.7
    iterations: int = 4
    slots: ClassVar[tuple[str, ...]] = ("velocity",)

    def apply(
        self, weight: tf.Variable, gradient: tf.Tensor, state: Sequence[tf.Variable], rate: tf.Tensor, step: tf.Tensor
    ) -> None:
        velocity = self.momentum * state[0] + gradient
        state[0].assign(velocity)
        direction = tf.reshape(gradient + self.momentum * velocity, [-1, weight.shape[-1]])
        direction = tf.reshape(_orthogonalised(direction, self.iterations), weight.shape)
        norm = _norm(weight)
        moved = weight - direction * (
            rate * self.factor * norm / min(direction.shape[-1], weight.shape[:-1].num_elements()) ** 0.5
        )
        weight.assign(moved * (norm / _norm(moved)))


def _norm(values: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(2 * tf.nn.l2_loss(values) + 1e-30)


def _orthogonalised(matrix: tf.Tensor, iterations: int) -> tf.Tensor:
    """Pushes every singular value towards 1 with Jordan's quintic Newton-Schulz iteration."""
    is_tall = matrix.shape[0] >= matrix.shape[1]
    identity = tf.eye(min(matrix.shape))
    matrix *= 1 / _norm(matrix)
    # Each iteration multiplies by a polynomial in the small Gram matrix, so the large one is touched only twice.
    gram, total = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall), None
    for iteration in range(iterations):
        factor = 3.4445 * identity - 4.7750 * gram + 2.0315 * (gram @ gram)
        total = factor if total is None else total @ factor
        if iteration < iterations - 1:
            gram = factor @ gram @ factor
    return matrix @ total if is_tall else total @ matrix


class Optimizer:
    """Applies to each weight the rule that `rule_for` gives for its name and its number of axes, if any."""

    def __init__(self, weights: Mapping[str, keras.Variable], rule_for: RuleFor) -> None:
        # Muon keeps a weight's norm, so it could never move a kernel that starts at zero.
        axes = {name: one.ndim if np.any(one.numpy()) else 1 for name, one in weights.items()}
        rules = {name: rule for name in weights if (rule := rule_for(name, axes[name]))}
        self.variables, self._rules = [weights[name].value for name in rules], list(rules.values())
        self._slots = [
            {f"optimizer.{name}.{slot}": tf.Variable(tf.zeros(weights[name].shape), False) for slot in rule.slots}
            for name, rule in rules.items()
        ]

    def state(self) -> dict[str, tf.Variable]:
        return {name: variable for slots in self._slots for name, variable in slots.items()}

    def apply(self, gradients: Sequence[tf.Tensor | None], rate: tf.Tensor, step: tf.Tensor) -> None:
        """`step` is a float that counts from 1."""
        for variable, gradient, rule, slots in zip(self.variables, gradients, self._rules, self._slots, strict=True):
            if gradient is not None:
                rule.apply(variable, gradient, list(slots.values()), rate, step)
