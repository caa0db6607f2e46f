"""Make a codebook: one tensor label for each class."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.settings.data import TargetSettings


def describe(result: Result) -> str:
    low, high = result["range"]
    return (
        f"{result['target']} for {result['dataset']}: shape {result['shape']}, values from {low:.3g} to {high:.3g}\n"
        f"Entropy: {result['entropy']:.2f} bits a value\n"
        f"Smallest distance (mean squared error): {result['smallest_distance']:.4g}, "
        f"between {' and '.join(result['closest_classes'])}"
    )


COMMAND = Command("targets", __doc__, TargetSettings, api.make_targets, describe)

if __name__ == "__main__":
    COMMAND.main()
