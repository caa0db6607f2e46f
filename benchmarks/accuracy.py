"""Trains with the given flags, once for each target and seed, and tabulates accuracy and time. It resumes."""

import argparse
import dataclasses
import statistics
from functools import partial

import workloads
from timing import Turns, hardware, own_process, print_table

from tfnoise.data.catalogue import open_dataset
from tfnoise.settings.targets import TARGET_NAMES
from tfnoise.settings.training import TrainSettings
from tfnoise.train import COMMAND

_TURNS_AROUND_A_RUN = 4


def train(settings: TrainSettings) -> dict:
    from tfnoise import api

    return api.train(settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tfnoise train.", allow_abbrev=False)
    parser.add_argument("--targets", nargs="+", default=["Category"], help="names of labels, or `all`")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--airbench", action="store_true", help="also measure T before and after each run")
    options, rest = parser.parse_known_args()
    settings, _ = COMMAND.parse(rest)
    case = workloads.Case("airbench", False, False, str(open_dataset(settings).folder))
    peers = {"airbench": partial(workloads.pytorch, case, tuned=True)} if options.airbench else {}
    print(hardware(), "\n")
    print_table(["Label", "Test accuracy", "By seed", "Calibration error", "Training, s", "Images/s", "T, s"], [])
    with own_process() as process, Turns(peers) as turns:
        for target in TARGET_NAMES if options.targets == ["all"] else options.targets:
            runs, around = [], [turns.timings(_TURNS_AROUND_A_RUN)]
            for seed in options.seeds:
                runs.append(process.submit(train, dataclasses.replace(settings, target=target, seed=seed)).result())
                around.append(turns.timings(_TURNS_AROUND_A_RUN))
            keys = ("test_accuracy", "calibration_error", "train_seconds", "images_per_second")
            accuracy, error, seconds, speed = (statistics.mean(run[key] for run in runs) for key in keys)
            each = ", ".join(f"{100 * run['test_accuracy']:.2f}" for run in runs)
            steps = workloads.AIRBENCH_IMAGES / case.batch
            peer = ", ".join(f"{steps * timing.seconds:.0f}" for timings in around for timing in timings.values())
            print(
                f"| {target} | {accuracy:.2%} | {each} | {error:.1%} | {seconds:.0f} | {speed:,.0f} | {peer} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
