"""One update of a classifier, over any number of replicas and accumulated micro-batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfnoise.models.classifier import Classifier
from tfnoise.models.heads import OneHotHead
from tfnoise.runtime.backend import keras, tf
from tfnoise.runtime.errors import UserError
from tfnoise.training.devices import Devices
from tfnoise.training.methods.custom import losses_and_state, method_for
from tfnoise.training.methods.method import Batch
from tfnoise.training.methods.state import ExampleState, in_place
from tfnoise.training.optimizers import Optimizer
from tfnoise.training.recipes import Plan, log_shares

_STATISTICS_RATE = 0.1  # PyTorch's batch norm momentum
_FIRST_LOSS_SCALE, _STEPS_TO_DOUBLE = 2.0**15, 2000
_LEAST_SIDE_TO_SHRINK = 28


class StepInputs(NamedTuple):
    """As tensors, so that one compiled step serves every step of any plan."""

    step: tf.Tensor  # int64, from 0
    progress: tf.Tensor  # float64: the share of the steps that are done


class Outcome(NamedTuple):
    """Of a micro-batch. It is summed over the micro-batches and replicas of a step, and all but `state` averaged."""

    loss: tf.Tensor
    accuracy: tf.Tensor
    gradients: list[tf.Tensor]
    statistics: dict[str, tf.Tensor]
    state: dict[str, tf.Tensor]  # the method's new rows, each in its place in the step's batch


class Stepper:
    """Call it with a batch from `Batches.dataset` and the step's number; it returns the loss and the accuracy."""

    def __init__(self, classifier: Classifier, plan: Plan, devices: Devices, seed: int, examples: int = 0) -> None:
        """`examples` is the number of the dataset's training images, for a method with state."""
        self._classifier, self._plan, self._devices, self._seed = classifier, plan, devices, seed
        self._method, self._parts = method_for(plan.method), plan.passes * devices.replicas
        self._is_scaled = devices.precision == "float16"
        with devices.strategy.scope():
            weights = {name: weight for name, weight in classifier.named_weights().items() if weight.trainable}
            self._optimizer = Optimizer(weights, plan.recipe.rule)
            self._examples = ExampleState(self._method, examples, len(classifier.blueprint.classes))
            self._loss_scale, self._finite_steps = tf.Variable(_FIRST_LOSS_SCALE, False), tf.Variable(0.0, False)
        # Only the gradient is compiled: XLA cannot cross the exchange between replicas that follows it.
        self._outcome = (
            tf.function(self._micro_batch, jit_compile=True, autograph=False) if devices.xla else self._micro_batch
        )
        self._step = tf.function(self._distributed_step, autograph=False)

    def state(self) -> dict[str, keras.Variable | tf.Variable]:
        """All that a checkpoint must hold."""
        scaling = {"optimizer.loss_scale": self._loss_scale, "optimizer.finite_steps": self._finite_steps}
        method = {f"method.{name}": variable for name, variable in self._examples.variables.items()}
        return self._classifier.named_weights() | self._optimizer.state() | scaling | method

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
        counts = tf.constant(step, tf.int64), tf.constant(plan.steps, tf.int64), tf.constant(plan.peak_rate, tf.float64)
        return self._step(batch, *counts, step < plan.recipe.shrunk_share * plan.steps)

    def _distributed_step(
        self, batch: Any, step: tf.Tensor, steps: tf.Tensor, peak_rate: tf.Tensor, is_shrunk: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        strategy, inputs = self._devices.strategy, StepInputs(step, step / steps)
        rate = tf.cast(peak_rate * self._plan.recipe.schedule(inputs.progress), tf.float32)
        return strategy.experimental_local_results(strategy.run(self._replica_step, (batch, inputs, rate, is_shrunk)))[
            0
        ]

    def _replica_step(
        self, batch: Any, inputs: StepInputs, rate: tf.Tensor, is_shrunk: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        context, replicas, (images, labels, index) = tf.distribute.get_replica_context(), self._devices.replicas, batch
        replica = tf.cast(context.replica_id_in_sync_group, tf.int64)
        outcome = self._accumulated(
            (_shrunk(images) if is_shrunk else images, labels, index), inputs, replica * self._plan.passes
        )
        if replicas > 1:
            outcome = context.all_reduce("SUM", outcome)
        if outcome.state:
            index = context.all_reduce("SUM", in_place(index, replica, replicas)) if replicas > 1 else index
        if self._parts > 1:
            means = tf.nest.map_structure(lambda total: total * (1 / self._parts), outcome._replace(state={}))
            outcome = means._replace(state=outcome.state)
        (self._update_unless_overflowed if self._is_scaled else self._update)(outcome, index, inputs.step, rate)
        return outcome.loss, outcome.accuracy

    def _accumulated(self, batch: Any, inputs: StepInputs, first: tf.Tensor) -> Outcome:
        """The sum over this replica's micro-batches, one at a time. `first` numbers the first within the step."""
        passes, size = self._plan.passes, batch[1].shape[0] * self._devices.replicas
        if passes == 1:
            return self._outcome(batch, inputs, first)
        batch = [tf.reshape(part, [passes, -1, *part.shape[1:]]) for part in batch]

        def add_next(number: tf.Tensor, total: Outcome) -> tuple[tf.Tensor, Outcome]:
            outcome = self._outcome([part[number] for part in batch], inputs, first + number)
            return number + 1, tf.nest.map_structure(tf.add, total, outcome)

        zero = Outcome(
            tf.zeros([]),
            tf.zeros([]),
            [tf.zeros(variable.shape) for variable in self._optimizer.variables],
            {name: tf.zeros(weight.shape) for name, weight in self._classifier.batch_statistics().items()},
            {name: tf.zeros([size, *variable.shape[1:]]) for name, variable in self._examples.variables.items()},
        )
        start = tf.constant(0, tf.int64), zero
        return tf.while_loop(lambda number, _: number < passes, add_next, start, parallel_iterations=1)[1]

    def _micro_batch(self, batch: Any, inputs: StepInputs, part: tf.Tensor) -> Outcome:
        (images, labels, index), head, variables = batch, self._classifier.head, self._optimizer.variables
        seed = tf.stack([tf.constant(self._seed, tf.int64), inputs.step * self._parts + part])
        with tf.GradientTape() as tape:
            outputs, statistics, penalties = self._classifier.training_outputs(
                images, tf.as_dtype(self._devices.precision), seed
            )
            shares = self._plan.class_shares
            if shares and isinstance(head, OneHotHead):
                outputs += log_shares(self._plan)
            scores, plain = head.scores(outputs), head.loss(outputs, labels, self._plan.recipe.label_smoothing)
            one_hot, logits = tf.one_hot(labels, scores.shape[1]), head.rough_scale * scores
            seen = Batch(
                labels, one_hot, logits, plain, index, tf.cast(inputs.progress, tf.float32), self._examples.rows(index)
            )
            losses, state = losses_and_state(self._method, seen)
            if shares and not isinstance(head, OneHotHead):  # its outputs are no logits to adjust
                losses *= tf.gather([1 / (len(shares) * float(share)) for share in shares], labels)
            loss = sum(penalties, tf.reduce_mean(losses))
            scaled = loss * self._loss_scale if self._is_scaled else loss
        gradients = tape.gradient(scaled, variables)
        if all(gradient is None for gradient in gradients):
            raise UserError("The loss has no gradient. It must depend on the logits, through TensorFlow or Keras ops.")
        # A bias before a batch norm has no gradient, but still decays.
        gradients = [
            tf.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient)
            for variable, gradient in zip(variables, gradients, strict=True)
        ]
        accuracy = tf.reduce_mean(tf.cast(tf.argmax(scores, axis=1) == labels, tf.float32))
        state = {name: in_place(rows, part, self._parts) for name, rows in state.items()}
        return Outcome(loss, accuracy, gradients, statistics, state)

    def _update(self, outcome: Outcome, index: tf.Tensor, step: tf.Tensor, rate: tf.Tensor) -> None:
        """Each replica applies the same update to its own copy."""
        count = tf.cast(step + 1, tf.float32)
        self._optimizer.apply(outcome.gradients, rate, count)
        share = tf.maximum(_STATISTICS_RATE, 1 / count)  # a plain mean at first, to forget the initial values at once
        for name, weight in self._classifier.batch_statistics().items():
            weight.value.assign_add(share * (outcome.statistics[name] - weight.value))
        if outcome.state:
            self._examples.update(index, outcome.state)

    def _update_unless_overflowed(self, outcome: Outcome, index: tf.Tensor, step: tf.Tensor, rate: tf.Tensor) -> None:
        """Dynamic loss scaling: an overflow skips the step and halves the scale; a long spell without doubles it."""
        scale = tf.identity(self._loss_scale)
        outcome = outcome._replace(gradients=[gradient / scale for gradient in outcome.gradients])
        is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(gradient)) for gradient in outcome.gradients])
        tf.cond(is_finite, lambda: self._update(outcome, index, step, rate), lambda: None)
        spell = tf.where(is_finite, self._finite_steps + 1, 0.0)
        self._loss_scale.assign(scale * tf.where(is_finite, tf.where(spell >= _STEPS_TO_DOUBLE, 2.0, 1.0), 0.5))
        self._finite_steps.assign(spell % _STEPS_TO_DOUBLE)


def _shrunk(images: tf.Tensor) -> tf.Tensor:
    """Three quarters of the side, which is about half the work. Tiny images have nothing to spare."""
    if min(images.shape[1:3]) < _LEAST_SIDE_TO_SHRINK:
        return images
    return tf.image.resize(tf.cast(images, tf.float32), [side * 3 // 4 for side in images.shape[1:3]])
