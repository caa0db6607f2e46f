"""Find wrong labels, near copies, and pictures that are off topic or spoilt."""

from tfnoise import api
from tfnoise.cli.command import Command, Result, share
from tfnoise.runtime.errors import listed, quoted
from tfnoise.settings.probes import AuditSettings

_ANNOTATORS_SHOWN, _PAIRS_SHOWN = 5, 5
_LEAST_FOR_A_SHARE = 50  # mistakes; the share of guesses among fewer is mostly chance


def describe(result: Result) -> str:
    low, high = result["noise_rate_interval"]
    lines = [
        f"About {result['estimated_noise_rate']:.1%} of the training labels are wrong "
        f"(95% interval {low:.1%} to {high:.1%})."
    ]
    if result["test_noise_rate"] is not None:
        lines.append(f"So are about {result['test_noise_rate']:.1%} of the test labels.")
    if result["careless_share"] is not None and result["flagged"] >= _LEAST_FOR_A_SHARE:
        lines.append(
            f"{result['careless_share']:.0%} of the mistakes look like guesses; the rest stay among similar classes."
        )
    if result["annotators"]:
        lines.append("The least reliable annotators:")
    lines += map(_annotator, result["annotators"][:_ANNOTATORS_SHOWN])
    if result["unjudged_classes"]:
        lines.append(
            f"Cannot judge these classes, which have too few images: {listed(result['unjudged_classes'], 20)}."
        )
    if pairs := [" and ".join(pair["classes"]) for pair in result["confused_pairs"][:_PAIRS_SHOWN]]:
        lines.append(f"The judge can hardly tell these classes apart: {'; '.join(pairs)}.")
    if result["copy_groups"]:
        lines.append(
            f"Groups of near copies: {result['copy_groups']:,}, of which {result['copy_groups_across_splits']:,} are "
            f"in both splits and {result['copy_groups_across_labels']:,} have several labels."
        )
    if result["outliers"]:
        lines.append(f"Pictures that seem to belong to no class: {result['outliers']:,}.")
    if result["poor_quality"]:
        lines.append(f"Pictures that are blank, too dark, too bright or blurred: {result['poor_quality']:,}.")
    if "consensus" in result:
        lines.append(
            f"To train on the votes' consensus: tfnoise labels {result['dataset_flags']} "
            f"--import_csv={quoted(result['consensus'])}"
        )
    lines.append(
        f"{result['flagged']:,} of {result['images']:,} labels are flagged. {result['issues']} lists them all."
    )
    if result["decided"] and result["labels"] != "reviewed":
        lines.append(
            f"Your review has decided {result['decided']:,} of them. To audit its labels, add --labels=reviewed."
        )
    return "\n".join(
        [
            *lines,
            f"Review them with: tfnoise review {result['review_flags']}",
            f"or send {result['report']} to someone without Python.",
        ]
    )


def _annotator(row: Result) -> str:
    guesses = "" if row["careless_rate"] is None else f", and guesses {share(row, 'careless_rate')}"
    return f"  {row['annotator']} is wrong on {share(row, 'noise_rate')}{guesses}"


COMMAND = Command("audit", __doc__, AuditSettings, api.audit, describe, resumes=True)

if __name__ == "__main__":
    COMMAND.main()
