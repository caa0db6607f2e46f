"""Updates of a classifier, over any number of replicas. With XLA, all but their exchange is compiled."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfnoise.data.images import ResizeRule
from tfnoise.data.pipeline import Batches
from tfnoise.data.resident import Draws, Resident, draws_for
from tfnoise.models.classifier import Classifier
from tfnoise.models.scoring import one_ahead
from tfnoise.runtime.backend import keras, tf
from tfnoise.training import trace
from tfnoise.training.devices import Devices
from tfnoise.training.gradient import Gradient, Outcome, StepInputs
from tfnoise.training.methods.state import in_place
from tfnoise.training.optimizers import Optimizer
from tfnoise.training.recipes import Plan
from tfnoise.training.team import Team

STEPS_PER_CALL = 32  # of images that are on the device, whose steps can be shorter than a call from Python
_STATISTICS_RATE = 0.1  # PyTorch's batch norm momentum
_LEAST_SIDE_TO_SHRINK, _SHRUNK_SIDE = 28, 0.75


class Clock(NamedTuple):
    """As tensors, so that one compiled program serves every step of any plan."""

    step: tf.Tensor  # int64: the call's first
    stop: tf.Tensor  # the step after its last
    steps: tf.Tensor  # in the plan
    peak_rate: tf.Tensor  # float64


class Totals(NamedTuple):
    """Sums over the steps of a call."""

    loss: tf.Tensor
    accuracy: tf.Tensor
    skipped: tf.Tensor  # as their gradients overflowed float16


class Stepper:
    def __init__(
        self,
        classifier: Classifier,
        plan: Plan,
        devices: Devices,
        seed: int,
        examples: int = 0,
        resident: Resident | None = None,
        peer: Classifier | None = None,
    ) -> None:
        """`examples` is the number of the dataset's training images, for a method with state."""
        self._team, self._plan, self._devices, self.resident = Team(classifier, peer), plan, devices, resident
        with devices.strategy.scope():
            weights = {name: weight for name, weight in self._team.named_weights().items() if weight.trainable}
            self._optimizer = Optimizer(weights, plan.recipe.rule)
            self._gradient = Gradient(self._team, self._optimizer.variables, plan, devices, seed, examples)
            self.trace = trace.Trace(plan.steps, plan.batch_size) if plan.traces else None
        compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
        self._before, self._after, self.program = self._before_exchange, self._after_exchange, self._steps
        if devices.xla and devices.replicas == 1:
            self.program = compiled(self._steps)
        elif devices.xla:
            self._before, self._after = compiled(self._before), compiled(self._after)
        self._call = tf.function(self._on_each_replica, autograph=False)

    def state(self) -> dict[str, keras.Variable | tf.Variable]:
        """All that a checkpoint must hold."""
        method = {f"method.{name}": variable for name, variable in self._gradient.examples.variables.items()}
        method |= {"trace": self.trace.variable} if self.trace else {}
        return self._team.named_weights() | self._optimizer.state() | self._gradient.loss_scale.state() | method

    @contextmanager
    def undone(self) -> Iterator[None]:
        """After this block, the weights and the optimiser are as they were before it."""
        before = [(variable, variable.numpy()) for variable in self.state().values()]
        yield
        for variable, value in before:
            variable.assign(value)

    def run(
        self, batches: Batches, steps: range, plan: Plan, stops: Collection[int] = ()
    ) -> Iterator[tuple[int, Totals]]:
        """Takes the steps. After each call, yields the number of the next step, which every one of `stops` will be."""
        if not self.resident:
            for step, batch in zip(steps, self._devices.distribute(batches, steps), strict=True):
                yield step + 1, self(batch, step, plan)
            return
        length = STEPS_PER_CALL if self._devices.replicas == 1 else 1
        spans = _spans(steps, length, {*stops, _shrunk_steps(plan)})
        for span, draws in one_ahead((span, draws_for(batches, span, length)) for span in spans):
            yield span.stop, self(self._devices.shared_out(draws), span.start, plan, len(span))

    def __call__(self, batch: Any, step: int, plan: Plan | None = None, count: int = 1) -> Totals:
        """One step on a batch of `Batches.dataset`, or `count` on `Draws`.

        Another `plan` may differ in its rate and its length, at no cost in tracing.
        """
        plan = plan or self._plan
        return self._call(batch, clock_for(plan, step, count), step < _shrunk_steps(plan))

    def _on_each_replica(self, *arguments: Any) -> Totals:
        strategy = self._devices.strategy
        return strategy.experimental_local_results(strategy.run(self.program, arguments))[0]

    def _steps(self, batch: Any, clock: Clock, is_shrunk: bool) -> Totals:
        if not isinstance(batch, Draws):
            return self._step(batch, clock, is_shrunk)
        if batch.labels.shape[0] == 1:
            return self._step(Draws(*(part[0] for part in batch)), clock, is_shrunk)

        def add_next(step: tf.Tensor, totals: Totals) -> tuple[tf.Tensor, Totals]:
            drawn = Draws(*(tf.gather(part, step - clock.step) for part in batch))
            more = self._step(drawn, clock._replace(step=step), is_shrunk)
            return step + 1, tf.nest.map_structure(tf.add, totals, more)

        start = clock.step, Totals(*[tf.zeros([])] * 3)
        return tf.while_loop(lambda step, _: step < clock.stop, add_next, start, parallel_iterations=1)[1]

    def _step(self, batch: Any, clock: Clock, is_shrunk: bool) -> Totals:
        if self._devices.replicas == 1:
            return self._after(*self._before(batch, clock, tf.zeros([], tf.int64), is_shrunk), clock)
        context = tf.distribute.get_replica_context()
        outcome, index = self._before(batch, clock, tf.cast(context.replica_id_in_sync_group, tf.int64), is_shrunk)
        outcome = context.all_reduce("SUM", outcome)
        return self._after(outcome, context.all_reduce("SUM", index) if outcome.state else index, clock)

    def _before_exchange(
        self, batch: Any, clock: Clock, replica: tf.Tensor, is_shrunk: bool
    ) -> tuple[Outcome, tf.Tensor]:
        """With the examples' rows, each in its place in the step's batch."""
        images, labels, index = batch
        images = self.resident.images(batch) if self.resident and isinstance(batch, Draws) else images
        inputs = StepInputs(clock.step, clock.step / clock.steps)
        outcome = self._gradient((_shrunk(images) if is_shrunk else images, labels, index), inputs, replica)
        return outcome, in_place(index, replica, self._devices.replicas)

    def _after_exchange(self, outcome: Outcome, index: tf.Tensor, clock: Clock) -> Totals:
        """Each replica applies the same update to its own copy."""
        if (parts := self._gradient.parts) > 1:
            means = tf.nest.map_structure(lambda total: total * (1 / parts), outcome._replace(state={}))
            outcome = means._replace(state=outcome.state)
        rate = tf.cast(clock.peak_rate * self._plan.recipe.schedule(clock.step / clock.steps), tf.float32)
        count = tf.cast(clock.step + 1, tf.float32)

        def update(gradients: list[tf.Tensor]) -> None:
            self._optimizer.apply(gradients, rate, count)
            share = tf.maximum(_STATISTICS_RATE, 1 / count)  # a plain mean at first, to forget the initial values
            for name, weight in self._team.batch_statistics().items():
                weight.value.assign_add(share * (outcome.statistics[name] - weight.value))
            if self.trace:
                self.trace.record(clock.step, outcome.state[trace.KEY])
            if self._gradient.examples.variables:
                self._gradient.examples.update(index, outcome.state)

        return Totals(outcome.loss, outcome.accuracy, self._gradient.loss_scale.apply(update, outcome.gradients))


def clock_for(plan: Plan, step: int, count: int) -> Clock:
    first, stop, steps = (tf.constant(one, tf.int64) for one in (step, step + count, plan.steps))
    return Clock(first, stop, steps, tf.constant(plan.peak_rate, tf.float64))


def _spans(steps: range, length: int, stops: Collection[int]) -> Iterator[range]:
    """The steps in runs of at most `length`, none of which passes one of the `stops`."""
    ends = sorted({steps.start, steps.stop, *(stop for stop in stops if stop in steps)})
    for start, stop in itertools.pairwise(ends):
        yield from (range(first, min(first + length, stop)) for first in range(start, stop, length))


def work_of(steps: range, plan: Plan, rule: ResizeRule) -> float:
    """In units of a step on images at their full size."""
    shrunk = len(range(steps.start, min(steps.stop, _shrunk_steps(plan))))
    return len(steps) - shrunk + shrunk * _shrinkage(rule.height, rule.width) ** 2


def _shrunk_steps(plan: Plan) -> int:
    return math.ceil(plan.recipe.shrunk_share * plan.steps)


def _shrinkage(height: int, width: int) -> float:
    """Three quarters of the side, which is about half the work. Tiny images have nothing to spare."""
    return _SHRUNK_SIDE if min(height, width) >= _LEAST_SIDE_TO_SHRINK else 1


def _shrunk(images: tf.Tensor) -> tf.Tensor:
    if (share := _shrinkage(*images.shape[1:3])) == 1:
        return images
    return tf.image.resize(tf.cast(images, tf.float32), [int(side * share) for side in images.shape[1:3]])
