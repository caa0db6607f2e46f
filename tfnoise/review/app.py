"""Go through an audit's suspects in your browser, and keep, relabel or drop them."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.settings.review import ReviewSettings


def describe(result: Result) -> str:
    lines = []
    if imported := result["imported"]:
        lines.append(
            f"Of the file's decisions, {imported['added']:,} are new, {imported['replaced']:,} replace earlier ones, "
            f"and {imported['known']:,} change nothing."
        )
    flags = f"{result['dataset_flags']} --labels={result['labels']}"
    return "\n".join(
        [
            *lines,
            f"Label set {result['labels']}: {result['decided']:,} images decided, of which {result['relabelled']:,} "
            f"differ from the source and {result['dropped']:,} are dropped",
            f"Next: tfnoise transfer {flags}",
            f"  or: tfnoise export {flags} --format=folders --out=cleaned",
        ]
    )


COMMAND = Command("review", __doc__, ReviewSettings, api.review, describe)

if __name__ == "__main__":
    COMMAND.main()
