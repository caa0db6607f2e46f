import dataclasses
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from helpers import ROOT, config

from tfnoise.cli.flags import parse_flags
from tfnoise.reporting.measurements import Measurement, write_measurements
from tfnoise.studies.grid import PROBES
from tfnoise.studies.results import _titled

COLUMNS = ("dataset", "target", "noise", "noise_rate", "clusters", "train_fraction")


def readings(cell):
    """The probe, metric and place of what a study measures on this run."""
    yield "train", "test_accuracy", ""
    for probe in cell.probes:
        reference = ["--reference=run"] if probe.command == "cca" else []
        settings, _ = parse_flags(PROBES[probe.command], [*probe.words, "--model_dir=run", *reference])
        name = _titled(probe.command, dataclasses.asdict(settings))
        if probe.command == "attack":
            yield from ((name, metric, at) for metric in ("accuracy", "fooling_rate") for at in settings.epsilons)
        else:
            yield (name, "distance", "softmax") if reference else (name, "test_accuracy", "")


def invented(run, probe):
    lead = {"wordnet": 0.1 if run.noise_rate == 0.8 else 0.1 * (run.seed - 1)}.get(run.noise, 0)
    lead -= 0.2 * ((run.noise, run.noise_rate) == ("uniform", 0.4))
    lead += {"Crypt_Gs2": 0.2 if "targeted" in probe else -0.05, "Noise2_G2": 0.005}.get(run.target, 0)
    return 0.5 + 0.01 * run.seed + lead * (1 + 1e-5 * run.seed)  # equal differences would resolve nothing


def findings(*studies, kept=lambda run: True):
    for study in studies:
        rows = [
            Measurement("run", tuple((name, getattr(run, name)) for name in COLUMNS), run.seed, *one, value)
            for cell in config(f"study_{study}_small")
            if kept(cell.settings)
            for one in readings(cell)
            for run, value in [(cell.settings, invented(cell.settings, one[0]))]
        ]
        write_measurements(Path(study), rows)
    command = [sys.executable, "-X", "utf8", ROOT / "scripts" / "findings.py", "--hardware=an abacus", *studies]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def test_the_small_studies_answer_every_claim_with_the_right_verdict():
    lines = findings("noise", "tensor").stdout.splitlines()
    assert not any("not measured" in line.lower() for line in lines)
    rows = {cells[0]: cells[2:] for line in lines if len(cells := line.strip("| ").split(" | ")) == 5}
    # Differences of 10, 20 and 30 have a standard error of 5.77, and t is 4.303 at two degrees of freedom.
    assert rows["Cluster noise hurts less than uniform, at 40%"][1:] == ["+20.0 (-4.8 to +44.8)", "unresolved"]
    assert rows["Cluster noise hurts less than uniform, at 80%"] == ["61.0 v 51.0", "+10.0 (+10.0 to +10.0)", "holds"]
    # The means of 25/45, 26/46 and 27/47, and of 30/50, 31/51 and 32/52.
    assert rows["`Crypt_Gs2` against `Category`, share kept under uniform noise"][0] == "56.5 v 60.8"
    for claim, verdict in {
        "Harder to fool, at 80%": "fails",
        "`Noise2_G2` matches `Category`": "holds",
        "`Crypt_Gs2` matches `Category`": "fails",
        "`Crypt_Gs2` beats `Category`, untargeted": "fails",
        "`Crypt_Gs2` beats `Category`, targeted": "holds",
        "`Crypt_Gs2` against `Category`, cluster noise": "lower",
    }.items():
        assert rows[claim][-1] == verdict


def test_a_claim_that_lacks_a_seed_gets_no_verdict():
    page = findings("noise", kept=lambda run: (run.noise, run.noise_rate, run.seed) != ("uniform", 0.8, 2)).stdout
    assert "| Cluster noise hurts less than uniform, at 80% | +28 |  |  | not measured |" in page
    assert "| Five clusters match two, at 80% | a plot, of 50 and 10 | 61.0 v 61.0 |" in page
    assert page.count("Not measured.") == 3  # the tensor study's questions


def test_the_published_page_gives_the_length_of_the_studies_runs():
    runs = [cell.settings for cell in (*config("study_noise_small"), *config("study_tensor_small"))]
    ((steps, batch),) = {(run.steps, run.batch_size) for run in runs}
    assert f"{steps} steps of {batch} images" in (ROOT / "docs" / "findings.md").read_text("utf-8")


def test_the_published_evidence_is_what_its_own_command_prints():
    page = (ROOT / "docs" / "findings.md").read_text("utf-8")
    _, script, *words = shlex.split(next(line for line in page.splitlines() if line.startswith("python ")))
    shutil.copytree(ROOT / "docs" / "findings", "docs/findings", ignore=shutil.ignore_patterns("*.png"))
    printed = subprocess.check_output([sys.executable, "-X", "utf8", ROOT / script, *words], encoding="utf-8")
    assert printed == page[page.index("## ") :]
    assert {one.name for one in Path("docs/findings").glob("*.png")} == set(re.findall(r"\w+\.png", page))


def test_each_noise_is_compared_with_peoples_mistakes_seed_by_seed():
    table = runpy.run_path(ROOT / "scripts" / "peoples_mistakes.py")["table"]
    accuracies = {"Uniform": (0.61, 0.72, 0.83), "CIFAR-100N": (0.6, 0.7, 0.8)}
    results = {name: [{"test_accuracy": one, "memorised": None} for one in ones] for name, ones in accuracies.items()}
    _, uniform, people = table(results, {"Uniform": 0.25})
    assert uniform == "| Uniform | 25% | 72.0% | +2.0 (-0.5 to +4.5) |"  # 2 ± 4.303 / √3
    assert people == "| CIFAR-100N |  | 70.0% |  |"
