"""Compare networks' representations layer by layer, and their classes' geometry."""

import itertools

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.settings.probes import SimilaritySettings


def describe(result: Result) -> str:
    lines = [f"From {result['samples']:,} samples."] if result["samples"] else []
    for model, group in itertools.groupby(result["layers"], lambda row: row["model"]):
        rows = list(group)
        width = max(len(row["layer"]) for row in [*rows, {"layer": "layer"}])
        lines += [
            f"{result['metric'].upper()} distance of {model} from {result['reference']}:",
            f"  {'layer':<{width}}  distance  chance  untrained",
        ]
        for row in rows:
            untrained = "" if row["random"] is None else f"{row['random']:.3f}"
            figures = "undefined" if row["distance"] is None else f"{row['distance']:8.3f}  {row['chance']:6.3f}"
            lines.append(f"  {row['layer']:<{width}}  {figures:<16}  {untrained:>9}")
    lines += [
        f"Class geometry of {row['model']}: Spearman correlation {row['spearman']:.3f} with the hierarchy"
        for row in result["geometry"]
    ]
    return "\n".join([*lines, f"The results are in {result['out_dir']}"])


COMMAND = Command("cca", __doc__, SimilaritySettings, api.cca, describe)

if __name__ == "__main__":
    COMMAND.main()
