"""One update of a classifier, over any number of replicas and accumulated micro-batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfnoise.models.classifier import Classifier
from tfnoise.models.layers import training_pass
from tfnoise.runtime.backend import keras, tf
from tfnoise.training import robust
from tfnoise.training.devices import Devices
from tfnoise.training.recipes import Plan

_STATISTICS_RATE = 0.1  # PyTorch's batch norm momentum
_FIRST_LOSS_SCALE, _STEPS_TO_DOUBLE = 2.0**15, 2000
_LEAST_SIDE_TO_SHRINK = 28


class Moment(NamedTuple):
    """What changes from one step to the next."""

    step: tf.Tensor
    rate: tf.Tensor
    robustness: tf.Tensor


class Outcome(NamedTuple):
    """Of a micro-batch. Every part is averaged over the micro-batches and replicas of a step."""

    loss: tf.Tensor
    accuracy: tf.Tensor
    gradients: list[tf.Tensor]
    statistics: dict[str, tf.Tensor]


class Stepper:
    """Call it with a batch from `Batches.dataset` and the step's number; it returns the loss and the accuracy."""

    def __init__(self, classifier: Classifier, plan: Plan, devices: Devices, seed: int) -> None:
        self._classifier, self._plan, self._devices, self._seed = classifier, plan, devices, seed
        self._weights = classifier.trainable_weights
        self._rules = [plan.recipe.rule(weight.name, len(weight.shape)) for weight in self._weights]
        self._is_scaled = devices.precision == "float16"
        with devices.strategy.scope():
            self._slots = [
                {f"optimizer.{weight.name}.{slot}": tf.Variable(tf.zeros(weight.shape), False) for slot in rule.slots}
                for weight, rule in zip(self._weights, self._rules, strict=True)
            ]
            self._loss_scale, self._finite_steps = tf.Variable(_FIRST_LOSS_SCALE, False), tf.Variable(0.0, False)
        # Only the gradient is compiled: XLA cannot cross the exchange between replicas that follows it.
        self._outcome = (
            tf.function(self._micro_batch, jit_compile=True, autograph=False) if devices.xla else self._micro_batch
        )
        self._step = tf.function(self._distributed_step, autograph=False)

    def state(self) -> dict[str, keras.Variable | tf.Variable]:
        """All that a checkpoint must hold."""
        scaling = {"optimizer.loss_scale": self._loss_scale, "optimizer.finite_steps": self._finite_steps}
        slots = {name: variable for slots in self._slots for name, variable in slots.items()}
        return self._classifier.named_weights() | slots | scaling

    @contextmanager
    def undone(self) -> Iterator[None]:
        """After this block, the weights and the optimiser are as they were before it."""
        before = [(variable, variable.numpy()) for variable in self.state().values()]
        yield
        for variable, value in before:
            variable.assign(value)

    def __call__(self, batch: Any, step: int, plan: Plan | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Another `plan` may differ in its rate and its length, at no cost in tracing."""
        plan = plan or self._plan
        shares = (tf.constant(value, tf.float32) for value in (plan.rate(step), robust.strength(step / plan.steps)))
        moment = Moment(tf.constant(step, tf.int64), *shares)
        return self._step(batch, moment, step < plan.recipe.shrunk_share * plan.steps)

    def _distributed_step(self, batch: Any, moment: Moment, is_shrunk: bool) -> tuple[tf.Tensor, tf.Tensor]:
        strategy = self._devices.strategy
        return strategy.experimental_local_results(strategy.run(self._replica_step, (*batch, moment, is_shrunk)))[0]

    def _replica_step(
        self, images: tf.Tensor, labels: tf.Tensor, moment: Moment, is_shrunk: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        context, passes, replicas = tf.distribute.get_replica_context(), self._plan.passes, self._devices.replicas
        step, rate, robustness = moment
        first = (step * replicas + tf.cast(context.replica_id_in_sync_group, tf.int64)) * passes
        outcome = self._accumulated(_shrunk(images) if is_shrunk else images, labels, first, robustness)
        if replicas > 1:
            outcome = context.all_reduce("SUM", outcome)
        if passes * replicas > 1:
            outcome = tf.nest.map_structure(lambda total: total * (1 / (passes * replicas)), outcome)
        if self._is_scaled:
            self._update_unless_overflowed(outcome, step, rate)
        else:
            self._update(outcome, step, rate)
        return outcome.loss, outcome.accuracy

    def _accumulated(self, images: tf.Tensor, labels: tf.Tensor, first: tf.Tensor, robustness: tf.Tensor) -> Outcome:
        """The sum over this replica's micro-batches, one at a time. `first` numbers the first in the whole run."""
        passes = self._plan.passes
        if passes == 1:
            return self._outcome(images, labels, first, robustness)
        images, labels = tf.reshape(images, [passes, -1, *images.shape[1:]]), tf.reshape(labels, [passes, -1])

        def add_next(index: tf.Tensor, total: Outcome) -> tuple[tf.Tensor, Outcome]:
            outcome = self._outcome(images[index], labels[index], first + index, robustness)
            return index + 1, tf.nest.map_structure(tf.add, total, outcome)

        statistics = {name: tf.zeros(weight.shape) for name, weight in self._classifier.batch_statistics().items()}
        zero = Outcome(tf.zeros([]), tf.zeros([]), [tf.zeros(weight.shape) for weight in self._weights], statistics)
        start = tf.constant(0, tf.int64), zero
        return tf.while_loop(lambda index, _: index < passes, add_next, start, parallel_iterations=1)[1]

    def _micro_batch(self, images: tf.Tensor, labels: tf.Tensor, number: tf.Tensor, robustness: tf.Tensor) -> Outcome:
        head, variables = self._classifier.head, [weight.value for weight in self._weights]
        with tf.GradientTape() as tape, training_pass(tf.stack([tf.constant(self._seed, tf.int64), number])) as current:
            outputs = self._classifier.batch_outputs(images, tf.as_dtype(self._devices.precision))
            losses, scores = head.loss(outputs, labels, self._plan.recipe.label_smoothing), head.scores(outputs)
            if self._plan.robust:
                losses *= robust.label_weights(head.rough_scale * scores, labels, robustness)
            loss = tf.reduce_mean(losses)
            scaled = loss * self._loss_scale if self._is_scaled else loss
        # A bias before a batch norm has no gradient, but still decays.
        gradients = [
            tf.zeros(variable.shape) if gradient is None else gradient
            for variable, gradient in zip(variables, tape.gradient(scaled, variables), strict=True)
        ]
        accuracy = tf.reduce_mean(tf.cast(tf.argmax(scores, axis=1) == labels, tf.float32))
        return Outcome(loss, accuracy, gradients, current.statistics)

    def _update(self, outcome: Outcome, step: tf.Tensor, rate: tf.Tensor) -> None:
        """Each replica applies the same update to its own copy."""
        count = tf.cast(step + 1, tf.float32)
        for weight, gradient, rule, slots in zip(
            self._weights, outcome.gradients, self._rules, self._slots, strict=True
        ):
            rule.apply(weight.value, gradient, list(slots.values()), rate, count)
        share = tf.maximum(_STATISTICS_RATE, 1 / count)  # a plain mean at first, to forget the initial values at once
        for name, weight in self._classifier.batch_statistics().items():
            weight.value.assign_add(share * (outcome.statistics[name] - weight.value))

    def _update_unless_overflowed(self, outcome: Outcome, step: tf.Tensor, rate: tf.Tensor) -> None:
        """Dynamic loss scaling: an overflow skips the step and halves the scale; a long spell without doubles it."""
        scale = tf.identity(self._loss_scale)
        outcome = outcome._replace(gradients=[gradient / scale for gradient in outcome.gradients])
        is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in outcome.gradients])
        tf.cond(is_finite, lambda: self._update(outcome, step, rate), lambda: None)
        spell = tf.where(is_finite, self._finite_steps + 1, 0.0)
        self._loss_scale.assign(scale * tf.where(is_finite, tf.where(spell >= _STEPS_TO_DOUBLE, 2.0, 1.0), 0.5))
        self._finite_steps.assign(spell % _STEPS_TO_DOUBLE)


def _shrunk(images: tf.Tensor) -> tf.Tensor:
    """Three quarters of the side, which is about half the work. Tiny images have nothing to spare."""
    if min(images.shape[1:3]) < _LEAST_SIDE_TO_SHRINK:
        return images
    return tf.image.resize(tf.cast(images, tf.float32), [side * 3 // 4 for side in images.shape[1:3]])
