"""The settings of studies and reports."""

import re
from dataclasses import dataclass

from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Settings, at_least, setting


@dataclass(frozen=True, kw_only=True)
class StudySettings(Settings):
    grid: tuple[str, ...] = setting(
        (),
        "Flags of tfnoise train, which can also be given on their own. Values with commas are the grid's axes, as in "
        "--target=Category,Crypt_Gs2 --noise=none,uniform --noise_rate=0.4 --robust=false,true --seed=0,1,2.",
    )
    also: tuple[str, ...] = setting(
        (), "A further grid, without probes: the same flags, with these changed. Repeat it for more."
    )
    probe: tuple[str, ...] = setting(
        (), "attack, cca or transfer, then its flags, to measure each run of the main grid. Repeat it for more."
    )
    study_dir: str = setting("study", "Folder for the runs, results.csv and report.html.")
    shard: str | None = setting(
        None, "I/N: do the I-th of N shares of the work. Count from 0 or from 1, and give all the same --study_dir."
    )
    jobs: int = setting(
        1,
        "Runs or probes at once. Two keep the cores busy while one starts, and need twice the memory.",
        limit=at_least(1),
    )
    most_seeds: int | None = setting(
        None, "Add seeds, up to this many, where a comparison of test accuracy is still open.", limit=at_least(3)
    )
    dry_run: bool = setting(False, "Only list the runs.")

    def __post_init__(self) -> None:
        super().__post_init__()
        index, count = self.share
        if not count or index > count:
            raise UserError(f"--shard must be I/N with I at most N, as in 1/4, but is {self.shard}.")
        if self.most_seeds and count > 1:
            raise UserError("--most_seeds looks at all the runs before it adds any, so it does not go with --shard.")

    @property
    def share(self) -> tuple[int, int]:
        found = re.fullmatch(r"(\d+)/(\d+)", self.shard or "0/1")
        return (int(found[1]), int(found[2])) if found else (0, 0)


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    paths: tuple[str, ...] = setting((), "Studies, runs, or folders of runs.")
    out_dir: str | None = setting(
        None, "Folder for results.csv and report.html. Default: the one folder given, or else report."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.paths:
            raise UserError("Name a study's folder, some runs, or a folder of runs: tfnoise report runs")
