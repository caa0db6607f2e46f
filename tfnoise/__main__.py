"""The `tfnoise` console script: `tfnoise NAME ...` runs the app of that name."""

import importlib
import sys

from tfnoise import __version__
from tfnoise.cli.command import write_utf8
from tfnoise.runtime.errors import UserError, choose

APPS = {
    "train": "tfnoise.train",
    "predict": "tfnoise.predict",
    "transfer": "tfnoise.transfer",
    "attack": "tfnoise.attack",
    "cca": "tfnoise.cca",
    "audit": "tfnoise.audit",
    "review": "tfnoise.review.app",
    "export": "tfnoise.export",
    "study": "tfnoise.study",
    "report": "tfnoise.report",
    "images": "data_prep.images",
    "labels": "data_prep.labels",
    "targets": "data_prep.targets",
    "hierarchy": "data_prep.hierarchy",
    "subset": "data_prep.subset",
    "prune": "data_prep.prune",
}


def main() -> None:
    write_utf8()
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "--version":
        print(f"tfnoise {__version__}")
    elif name in ("-h", "--help"):
        print("Usage: tfnoise COMMAND [FLAGS]; tfnoise COMMAND --help lists its flags.\n")
        for app, module in APPS.items():
            print(f"  {app:<10} {importlib.import_module(module).COMMAND.summary}")
    else:
        try:
            module = APPS[choose(name, APPS, "command")]
        except UserError as error:
            sys.exit(f"tfnoise: {error}")
        importlib.import_module(module).COMMAND.main(arguments)


if __name__ == "__main__":
    main()
