import dataclasses
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

from tfnoise.reporting.measurements import Measurement, write_measurements
from tfnoise.studies.grid import PROBES, expand
from tfnoise.studies.results import _titled
from tfnoise.study import COMMAND

COLUMNS = ("dataset", "target", "noise", "noise_rate", "clusters", "train_fraction")
NAMED = {"attack": ("attack", "norm"), "cca": ("metric",), "transfer": ("mode",)}


def readings(cell):
    """The probe, metric and place of what a study measures on this run."""
    yield "train", "test_accuracy", ""
    for probe in cell.probes:
        reference = ["--reference=run"] if probe.command == "cca" else []
        settings, _ = PROBES[probe.command].parse([*probe.words, "--model_dir=run", *reference])
        name = _titled(probe.command, dataclasses.asdict(settings), type(settings), NAMED[probe.command])
        if probe.command == "attack":
            yield from ((name, metric, at) for metric in ("accuracy", "fooling_rate") for at in settings.epsilons)
        else:
            yield (name, "distance", "softmax") if reference else (name, "test_accuracy", "")


def invented(run, probe):
    lead = {"wordnet": 0.1 if run.noise_rate == 0.8 else 0.1 * (run.seed - 1)}.get(run.noise, 0)
    lead += {"Crypt_Gs2": 0.2 if "targeted" in probe else -0.05, "Noise2_G2": 0.005}.get(run.target, 0)
    return 0.5 + 0.01 * run.seed + lead


def findings(*studies):
    for study in studies:
        rows = [
            Measurement("run", tuple((name, getattr(run, name)) for name in COLUMNS), run.seed, *one, value)
            for cell in expand(COMMAND.parse([f"--flagfile={ROOT}/configs/study_{study}_small.flags"])[0])
            for one in readings(cell)
            for run, value in [(cell.settings, invented(cell.settings, one[0]))]
        ]
        write_measurements(Path(study), rows)
    command = [sys.executable, "-X", "utf8", ROOT / "scripts" / "findings.py", "--hardware=an abacus", *studies]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def test_the_small_studies_answer_every_claim_with_the_right_verdict():
    lines = findings("noise", "tensor").stdout.splitlines()
    rows = {cells[0]: cells[2:] for line in lines if len(cells := line.strip("| ").split(" | ")) == 5}
    # Differences of -10, 0 and 10 have a standard error of 5.77, and t is 4.303 at two degrees of freedom.
    assert rows["Cluster noise hurts less than uniform, at 40%"][1:] == ["+0.0 (-24.8 to +24.8)", "unresolved"]
    assert rows["Cluster noise hurts less than uniform, at 80%"] == ["61.0 v 51.0", "+10.0 (+10.0 to +10.0)", "holds"]
    for claim, verdict in {
        "Harder to fool, at 80%": "fails",
        "`Noise2_G2` matches `Category`": "holds",
        "`Crypt_Gs2` matches `Category`": "fails",
        "`Crypt_Gs2` beats `Category`, untargeted": "fails",
        "`Crypt_Gs2` beats `Category`, targeted": "holds",
        "`Hierarchy` against `Crypt_Gs2`, uniform noise": "higher",
    }.items():
        assert rows[claim][-1] == verdict


def test_no_page_is_made_while_a_run_is_missing():
    done = findings("noise")
    assert done.returncode and not done.stdout and "0 values" in done.stderr and "'cifar10'" in done.stderr
