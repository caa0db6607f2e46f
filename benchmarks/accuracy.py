"""Trains with the given flags, once for each target and seed, and tabulates accuracy and time. It resumes."""

import argparse
import dataclasses
import statistics

from timing import hardware, own_process, print_table

from tfnoise.labels.targets import TARGET_NAMES
from tfnoise.settings import TrainSettings
from tfnoise.train import COMMAND


def train(settings: TrainSettings) -> dict:
    from tfnoise import api

    return api.train(settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tfnoise train.", allow_abbrev=False)
    parser.add_argument("--targets", nargs="+", default=["Category"], help="names of labels, or `all`")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options, rest = parser.parse_known_args()
    settings, _ = COMMAND.parse(rest)
    print(hardware(), "\n")
    print_table(["Label", "Test accuracy", "By seed", "Calibration error", "Training, s", "Images/s"], [])
    with own_process() as process:
        for target in TARGET_NAMES if options.targets == ["all"] else options.targets:
            runs = list(
                process.map(train, [dataclasses.replace(settings, target=target, seed=seed) for seed in options.seeds])
            )
            keys = ("test_accuracy", "calibration_error", "train_seconds", "images_per_second")
            accuracy, error, seconds, speed = (statistics.mean(run[key] for run in runs) for key in keys)
            each = ", ".join(f"{100 * run['test_accuracy']:.2f}" for run in runs)
            print(f"| {target} | {accuracy:.2%} | {each} | {error:.1%} | {seconds:.0f} | {speed:,.0f} |", flush=True)
