"""Simulate label noise, or import and export people's labels."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.settings.data import LabelSettings


def describe(result: Result) -> str:
    from tfnoise.labels.hierarchies import readable  # brings NumPy, which --help should not wait for

    lines = [
        f"Cluster {number} ({len(names)}): {', '.join(map(readable, names))}"
        for number, names in enumerate(result["clusters"], start=1)
    ]
    requested = "" if result["requested_rate"] is None else f" ({result['requested_rate']:.1%} requested)"
    lines.append(
        f"Label set {result['labels']}: {result['images']:,} images, {result['dropped']:,} dropped, "
        f"{result['realised_rate']:.1%} of the training labels changed{requested}"
    )
    if result["votes"]:
        lines.append(
            f"Each label is the majority's, of {result['votes']:,} votes by {result['annotators']:,} annotators. "
            "An audit gives a better consensus, and rates the annotators."
        )
    if result["states"][1:]:
        lines += [
            f"  {one['labels']}: {one['decisions']:,} decisions, stored {one['time']} from {one['file']}"
            for one in result["states"]
        ]
    if result["unfavoured_classes"]:
        lines.append(
            f"{result['unfavoured_classes']} classes no longer favour their true label, which caps the accuracy "
            f"of a model that learns these labels at {result['accuracy_cap']:.1%}."
        )
    command = "audit" if result["votes"] else "train"
    return "\n".join([*lines, f"Next: tfnoise {command} {result['dataset_flags']} --labels={result['labels']}"])


COMMAND = Command("labels", __doc__, LabelSettings, api.make_labels, describe)

if __name__ == "__main__":
    COMMAND.main()
