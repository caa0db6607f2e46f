"""One replica's share of a step's gradient. It changes no state."""

import dataclasses
from typing import Any, NamedTuple

from tfnoise.models.classifier import TrainingOutputs
from tfnoise.models.heads import Head, OneHotHead
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.training import trace
from tfnoise.training.devices import Devices
from tfnoise.training.loss_scaling import LossScale
from tfnoise.training.methods.custom import losses_and_state
from tfnoise.training.methods.method import Batch
from tfnoise.training.methods.state import ExampleState, in_place
from tfnoise.training.perturbing import Mix, perturbed
from tfnoise.training.recipes import Plan, log_shares
from tfnoise.training.team import Team, joined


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
    state: dict[str, tf.Tensor]  # the method's new rows and any trace's, each in its place in the step's batch


class Gradient:
    """With respect to `variables`. Make it in the strategy's scope."""

    def __init__(
        self,
        team: Team,
        variables: list[tf.Variable],
        plan: Plan,
        devices: Devices,
        seed: int,
        examples: int,
    ) -> None:
        self._team, self._variables = team, variables
        self._plan, self._devices, self._seed = plan, devices, seed
        self.parts = plan.passes * devices.replicas
        self.examples = ExampleState(plan.method, examples, len(team.classifier.blueprint.classes))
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
            {name: tf.zeros(weight.shape) for name, weight in self._team.batch_statistics().items()},
            {name: tf.zeros([size, *variable.shape[1:]]) for name, variable in self.examples.variables.items()}
            | ({trace.KEY: tf.zeros([size, 2])} if self._plan.traces else {}),
        )
        start = tf.constant(0, tf.int64), zero
        return tf.while_loop(lambda number, _: number < passes, add_next, start, parallel_iterations=1)[1]

    def _micro_batch(self, batch: Any, inputs: StepInputs, part: tf.Tensor) -> Outcome:
        (images, labels, index), plan, variables = batch, self._plan, self._variables
        members, dtype = self._team.members, tf.as_dtype(self._devices.precision)
        seed = tf.stack([tf.constant(self._seed, tf.int64), inputs.step * self.parts + part])
        images, mix = perturbed(plan.method, images, seed)
        with tf.GradientTape() as tape:
            passes = [one.training_outputs(images, dtype, seed * (1 - 2 * place)) for place, one in enumerate(members)]
            seen = [
                self._seen(one.head, found.outputs, labels, index, inputs, mix)
                for one, found in zip(members, passes, strict=True)
            ]
            if self._team.peer is not None:
                seen = [dataclasses.replace(one, peer_loss=other.plain_loss) for one, other in (seen, seen[::-1])]
            (loss, state), *others = (self._loss(*pair) for pair in zip(seen, passes, strict=True))
            scaled = self.loss_scale.scaled(sum((other for other, _ in others), loss))
        gradients = tape.gradient(scaled, variables)
        if all(gradient is None for gradient in gradients):
            raise UserError("The loss has no gradient. It must depend on the logits, through TensorFlow or Keras ops.")
        # A bias before a batch norm has no gradient, but still decays.
        gradients = [
            tf.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient)
            for variable, gradient in zip(variables, gradients, strict=True)
        ]
        predicted = tf.argmax(seen[0].logits, axis=1)
        if plan.traces:
            losses = members[0].head.loss(passes[0].outputs, labels)
            state = state | {trace.KEY: tf.stack([losses, tf.cast(predicted, tf.float32)], axis=1)}
        state = {name: in_place(rows, part, self.parts) for name, rows in state.items()}
        accuracy = tf.reduce_mean(tf.cast(predicted == labels, tf.float32))
        return Outcome(loss, accuracy, gradients, joined(one.statistics for one in passes), state)

    def _seen(
        self, head: Head, outputs: tf.Tensor, labels: tf.Tensor, index: tf.Tensor, inputs: StepInputs, mix: Mix
    ) -> Batch:
        plan = self._plan
        if plan.class_shares and isinstance(head, OneHotHead):
            outputs += log_shares(plan)
        logits, smoothing = head.rough_scale * head.scores(outputs), plan.recipe.label_smoothing
        one_hot = mix(tf.one_hot(labels, logits.shape[1]))
        return Batch(
            labels=labels,
            one_hot=one_hot,
            logits=logits,
            plain_loss=head.loss(outputs, one_hot if plan.method.mixup_alpha else labels, smoothing),
            index=index,
            progress=tf.cast(inputs.progress, tf.float32),
            state=self.examples.rows(index),
            loss_for=lambda chances: head.loss(outputs, mix(chances), smoothing),
        )

    def _loss(self, seen: Batch, found: TrainingOutputs) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        (losses, state), shares = losses_and_state(self._plan.method, seen), self._plan.class_shares
        if shares and not isinstance(self._team.classifier.head, OneHotHead):  # its outputs are no logits to adjust
            losses *= tf.gather([1 / (len(shares) * float(share)) for share in shares], seen.labels)
        return sum(found.penalties, tf.reduce_mean(losses)), state
