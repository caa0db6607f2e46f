"""What a step of each method for wrong labels costs beside a plain one. They take turns in one run."""

import argparse
import itertools
from functools import partial

import numpy as np
from timing import hardware, interleaved, print_table
from workloads import Step

from tfnoise.cli.flags import parse_flags
from tfnoise.data.selection import select
from tfnoise.settings.training import TrainSettings

_SECOND_ROUND = "robust, second round"
_METHODS = ("plain", "gce", "sce", "forward", "elr", "coteaching", "mixup", "robust", _SECOND_ROUND)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tfnoise train.", allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=9)
    options, flags = parser.parse_known_args()
    flags += ["--noise=symmetric", "--noise_rate=0.4"]
    select(parse_flags(TrainSettings, flags)[0])  # bakes, so that the contenders need not
    timings = interleaved({name: partial(step_of, name, flags) for name in _METHODS}, options.rounds)
    print(hardware(), "\n")
    plain = timings["plain"].seconds
    print_table(
        ["Method", "Seconds a step", "Beside plain"],
        [(name, f"{one.seconds:.3f}", f"{one.seconds / plain:.2f}×") for name, one in timings.items()],
    )


def step_of(name: str, flags: list[str]) -> Step:
    from tfnoise.training.devices import choose_devices
    from tfnoise.training.methods.robust import Relabelled
    from tfnoise.training.trainer import Trainer

    own = [f"--method={name.partition(',')[0]}", *["--forward_matrix=true"] * (name == "forward")]
    settings = parse_flags(TrainSettings, [*flags, *own])[0]
    trainer = Trainer.of(settings, select(settings), choose_devices(settings.precision))
    train, one_hot = trainer.selection.train, np.eye(len(trainer.blueprint.classes), dtype=np.float32)
    trainer.build()
    if name == _SECOND_ROUND:
        method = Relabelled(one_hot[train.labels], one_hot, train.row, is_strong=True)
        trainer.begin_round(trainer.plan.for_round(method))
    trainer.initialise(train)
    stream, steps = trainer.devices.distribute(trainer.batches(train), range(10**9)), itertools.count()
    return lambda: float(trainer.stepper(next(stream), next(steps) % trainer.plan.steps).loss)


if __name__ == "__main__":
    main()
