"""Find wrong labels, and tell honest confusion from guessing."""

from tfnoise import api
from tfnoise.cli.command import Command, Result, share
from tfnoise.runtime.errors import listed
from tfnoise.settings.probes import AuditSettings

_ANNOTATORS_SHOWN = 5


def describe(result: Result) -> str:
    lines = [f"About {result['estimated_noise_rate']:.1%} of the training labels are wrong."]
    if result["test_noise_rate"] is not None:
        lines.append(f"So are about {result['test_noise_rate']:.1%} of the test labels.")
    if result["careless_share"] is not None:
        lines.append(
            f"{result['careless_share']:.0%} of the mistakes look like guesses; the rest stay among similar classes."
        )
    lines += [
        f"  {row['annotator']} guesses {share(row, 'careless_rate')}"
        for row in result["annotators"][:_ANNOTATORS_SHOWN]
    ]
    if result["unjudged_classes"]:
        lines.append(
            f"Cannot judge these classes, which have too few images: {listed(result['unjudged_classes'], 20)}."
        )
    return "\n".join(
        [
            *lines,
            f"{result['flagged']:,} of {result['images']:,} images are flagged. Review them in {result['report']}",
            f"or fill in the decision column of {result['issues']}",
            f"Then: tfnoise labels {result['dataset_flags']} --import_csv=FILE",
        ]
    )


COMMAND = Command("audit", __doc__, AuditSettings, api.audit, describe, resumes=True)

if __name__ == "__main__":
    COMMAND.main()
