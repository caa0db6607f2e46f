"""Train and probe a grid of runs, and report on them."""

import dataclasses
import shlex
from collections.abc import Sequence

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.cli.flags import with_flag_files
from tfnoise.runtime.errors import quoted
from tfnoise.settings.studies import StudySettings
from tfnoise.settings.training import TrainSettings

_TRAIN_FLAGS = {field.name for field in dataclasses.fields(TrainSettings)} - {"data_dir"}


class StudyCommand(Command[StudySettings]):
    def parse(self, arguments: Sequence[str]) -> tuple[StudySettings, bool]:
        """The flags of `train` go to the grid."""

        def routed(word: str) -> str:
            name = word.partition("=")[0].removeprefix("--")
            is_trains = word.startswith("--") and not _TRAIN_FLAGS.isdisjoint({name, name.removeprefix("no")})
            return f"--grid={shlex.quote(word)}" if is_trains else word

        return super().parse([routed(word) for word in with_flag_files(arguments)])


def describe(result: Result) -> str:
    if "report" not in result:
        return "\n".join([*(run["name"] for run in result["runs"]), f"{len(result['runs'])} runs"])
    return (
        f"{result['finished']} of {len(result['runs'])} runs are finished.\n"
        f"Table: {result['results']}\nReport: {result['report']}\n"
        f"For a paper: {result['tables']} and {result['figures']}\n"
        f"To compare the runs in HParams: tensorboard --logdir {quoted(result['study_dir'])}"
    )


COMMAND = StudyCommand("study", __doc__, StudySettings, api.study, describe, resumes=True)

if __name__ == "__main__":
    COMMAND.main()
