"""Chooses the devices, the arithmetic and the compiler, and lets workers agree on things."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfnoise.data.augmentation import Augmentation
from tfnoise.data.dataset import Examples
from tfnoise.data.pipeline import Batches
from tfnoise.data.resident import Draws, Resident, can_stay
from tfnoise.models.gpus import gpu_capabilities, gpu_memory
from tfnoise.models.precision import native_precision
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.nvidia import why_no_gpu
from tfnoise.runtime.progress import say

CPU_PASS_BYTES = 5e9
_PASS_SHARE = 0.6  # of a GPU's memory; the rest is for weights, images and cuDNN


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    kind: str  # "CPU" or "GPU"
    precision: str
    xla: bool
    worker: int = 0
    workers: int = 1
    memory: int = 0  # in bytes, of the smallest GPU of any worker

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def my_replicas(self) -> range:
        each = self.replicas // self.workers
        return range(self.worker * each, (self.worker + 1) * each)

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def pass_bytes(self) -> float:
        """What one pass may hold, counted as if it were in float32."""
        if self.kind == "CPU":
            return CPU_PASS_BYTES
        return _PASS_SHARE * self.memory * (1 if self.precision == "float32" else 2)

    def resident(self, examples: Examples, augmentation: Augmentation) -> Resident | None:
        """A copy of the images on each GPU, if they fit."""
        if not (self.xla and can_stay(examples, augmentation, self.memory)):
            return None
        with self.strategy.scope():
            return Resident(examples, augmentation)

    def distribute(self, batches: Batches, steps: range) -> Iterator[Any]:
        """Each worker reads only its own replicas' shares of a batch."""
        if self.kind == "GPU":  # copies ahead to each device
            yield from self.strategy.distribute_datasets_from_function(
                lambda _: batches.dataset(steps, self.replicas, self.my_replicas)
            )
            return
        # That iterator is always autotuned, so on busy cores it can take a minute to close.
        shares = iter(batches.dataset(steps, self.replicas, self.my_replicas))
        for _ in steps:
            yield self.strategy.experimental_distribute_values_from_function(lambda _: next(shares))

    def shared_out(self, draws: Draws) -> Draws:
        """Each replica gets its share of every step's batch."""

        def share(context: tf.distribute.experimental.ValueContext) -> Draws:
            mine = context.replica_id_in_sync_group
            return Draws(*(tf.constant(np.split(part, self.replicas, axis=1)[mine]) for part in draws))

        return self.strategy.experimental_distribute_values_from_function(share)

    def agree(self, value: int, complaint: str) -> None:
        """Workers that went on from different states would train different models without a sign."""
        if np.ptp(self.of_each_worker(value)):
            raise UserError(complaint)

    def of_each_worker(self, value: float) -> np.ndarray:
        return self.sum_over_workers(np.eye(self.workers)[self.worker] * value)

    def sum_over_workers(self, values: np.ndarray) -> np.ndarray:
        """Every worker must call this, and each waits here for the others."""
        if self.workers == 1:
            return values
        mine = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(values * (context.replica_id_in_sync_group == self.my_replicas[0]), tf.float64)
        )
        return self.strategy.reduce("SUM", self.strategy.run(tf.identity, (mine,)), axis=None).numpy()

    def __str__(self) -> str:
        count = f"{self.replicas} {self.kind} devices" if self.replicas > 1 else f"the {self.kind}"
        workers = f" of {self.workers} workers" if self.workers > 1 else ""
        return f"{count}{workers} in {self.precision}{' with XLA' if self.xla else ''}"


def choose_devices(precision: str | None = None, xla: bool | None = None) -> Devices:
    """All visible GPUs or else the CPU, on every worker that TF_CONFIG names. With it, call before any other op."""
    strategy, worker, workers = _strategy()
    gpus, native = gpu_capabilities(), native_precision()
    has_xla = bool(gpus) and all(gpus)  # Apple's GPUs have none
    if not gpus:
        _explain_cpu()
    devices = Devices(
        strategy, "GPU" if gpus else "CPU", precision or native, has_xla if xla is None else xla, worker, workers
    )
    return dataclasses.replace(devices, memory=int(devices.of_each_worker(gpu_memory()).min()))


@functools.cache
def _explain_cpu() -> None:
    if reason := why_no_gpu():
        say(reason)


@functools.cache
def _strategy() -> tuple[tf.distribute.Strategy, int, int]:
    """The strategy, this worker's number, and the number of workers."""
    if not os.environ.get("TF_CONFIG"):
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return tf.distribute.MirroredStrategy([device.name for device in devices]), 0, 1
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        tasks = [(job, index) for job in ("chief", "worker") for index in range(len(jobs.get(job, ())))]
        worker = tasks.index((resolver.task_type, resolver.task_id))
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"TF_CONFIG is not valid ({error}). It should read like "
            '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from error
    return tf.distribute.MultiWorkerMirroredStrategy(resolver), worker, len(tasks)
