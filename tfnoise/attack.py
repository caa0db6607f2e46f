"""Measure a classifier's accuracy under adversarial attack."""

from tfnoise import api
from tfnoise.cli.command import Command, Result, share
from tfnoise.settings.probes import AttackSettings

_COLUMNS = {
    "accuracy": "accuracy",
    "fooling_rate": "fooled",
    "target_rate": "reached the target",
    "random_fooling_rate": "uniform noise fools",
    "shuffled_fooling_rate": "its own values shuffled fool",
}


def describe(result: Result) -> str:
    lines = [f"Clean accuracy on {result['images']:,} test images: {share(result, 'clean_accuracy')}"]
    for row in result["results"]:
        size = f"L∞ {255 * row['epsilon']:.4g}/255" if result["norm"] == "linf" else f"L2 {row['epsilon']:.4g}"
        figures = ", ".join(f"{words} {share(row, key)}" for key, words in _COLUMNS.items() if key in row)
        loss = f" on {row['loss']}" if row["loss"] else ""
        lines.append(f"{row['attack']}{loss} at {size}: {figures}; {row['seconds']:.0f} s")
    if row["attack"] != "auto":
        lines.append("One attack can overstate robustness; --attack=auto takes the worst case of several.")
    return "\n".join([*lines, f"Ranges are 95% intervals. The results are in {result['out_dir']}"])


COMMAND = Command("attack", __doc__, AttackSettings, api.attack, describe, resumes=True)

if __name__ == "__main__":
    COMMAND.main()
