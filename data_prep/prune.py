"""Free the earlier versions of datasets that no run uses."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.runtime.errors import listed
from tfnoise.settings.data import PruneSettings


def describe(result: Result) -> str:
    lines = [f"Kept {row['version']}: {row['reason']}." for row in result["kept"]]
    verb = "Would free" if result["dry_run"] else "Freed"
    names = f": {listed(result['freed'], 20)}" if result["freed"] else ""
    return "\n".join([*lines, f"{verb} {result['bytes'] / 1e6:,.1f} MB in {len(result['freed'])} versions{names}."])


COMMAND = Command("prune", __doc__, PruneSettings, api.prune, describe)

if __name__ == "__main__":
    COMMAND.main()
