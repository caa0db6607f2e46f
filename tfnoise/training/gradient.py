"""One replica's share of a step's gradient. It changes no state."""

from typing import Any, NamedTuple

from tfnoise.models.classifier import Classifier
from tfnoise.models.heads import OneHotHead
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.training.devices import Devices
from tfnoise.training.loss_scaling import LossScale
from tfnoise.training.methods.custom import losses_and_state, method_for
from tfnoise.training.methods.method import Batch
from tfnoise.training.methods.state import ExampleState, in_place
from tfnoise.training.recipes import Plan, log_shares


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


class Gradient:
    """With respect to `variables`. Make it in the strategy's scope."""

    def __init__(
        self,
        classifier: Classifier,
        variables: list[tf.Variable],
        plan: Plan,
        devices: Devices,
        seed: int,
        examples: int,
    ) -> None:
        self._classifier, self._variables = classifier, variables
        self._plan, self._devices, self._seed = plan, devices, seed
        self._method, self.parts = method_for(plan.method), plan.passes * devices.replicas
        self.examples = ExampleState(self._method, examples, len(classifier.blueprint.classes))
        self.loss_scale = LossScale(devices.precision == "float16")

    def __call__(self, batch: Any, inputs: StepInputs, replica: tf.Tensor) -> Outcome:
        """The sum over a replica's micro-batches, one at a time."""
        passes, size = self._plan.passes, batch[1].shape[0] * self._devices.replicas
        first = replica * passes
        if passes == 1:
            return self._micro_batch(batch, inputs, first)
        batch = [tf.reshape(part, [passes, -1, *part.shape[1:]]) for part in batch]

        def add_next(number: tf.Tensor, total: Outcome) -> tuple[tf.Tensor, Outcome]:
            outcome = self._micro_batch([part[number] for part in batch], inputs, first + number)
            return number + 1, tf.nest.map_structure(tf.add, total, outcome)

        zero = Outcome(
            tf.zeros([]),
            tf.zeros([]),
            [tf.zeros(variable.shape) for variable in self._variables],
            {name: tf.zeros(weight.shape) for name, weight in self._classifier.batch_statistics().items()},
            {name: tf.zeros([size, *variable.shape[1:]]) for name, variable in self.examples.variables.items()},
        )
        start = tf.constant(0, tf.int64), zero
        return tf.while_loop(lambda number, _: number < passes, add_next, start, parallel_iterations=1)[1]

    def _micro_batch(self, batch: Any, inputs: StepInputs, part: tf.Tensor) -> Outcome:
        (images, labels, index), head, variables = batch, self._classifier.head, self._variables
        seed = tf.stack([tf.constant(self._seed, tf.int64), inputs.step * self.parts + part])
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
                labels, one_hot, logits, plain, index, tf.cast(inputs.progress, tf.float32), self.examples.rows(index)
            )
            losses, state = losses_and_state(self._method, seen)
            if shares and not isinstance(head, OneHotHead):  # its outputs are no logits to adjust
                losses *= tf.gather([1 / (len(shares) * float(share)) for share in shares], labels)
            loss = sum(penalties, tf.reduce_mean(losses))
            scaled = self.loss_scale.scaled(loss)
        gradients = tape.gradient(scaled, variables)
        if all(gradient is None for gradient in gradients):
            raise UserError("The loss has no gradient. It must depend on the logits, through TensorFlow or Keras ops.")
        # A bias before a batch norm has no gradient, but still decays.
        gradients = [
            tf.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient)
            for variable, gradient in zip(variables, gradients, strict=True)
        ]
        accuracy = tf.reduce_mean(tf.cast(tf.argmax(scores, axis=1) == labels, tf.float32))
        state = {name: in_place(rows, part, self.parts) for name, rows in state.items()}
        return Outcome(loss, accuracy, gradients, statistics, state)
