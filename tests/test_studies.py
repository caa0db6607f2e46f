import csv
import json
import os
import re
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import ROOT, cells, config, picture, result_of, save, start
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from tfnoise import api
from tfnoise.cli.flags import parse_flags
from tfnoise.reporting.intervals import t_interval
from tfnoise.reporting.measurements import Measurement, paired
from tfnoise.reporting.study_page import sections, shared_settings
from tfnoise.reporting.study_tables import latex
from tfnoise.storage.files import read_json, write_json
from tfnoise.studies import running
from tfnoise.studies.jobs import Job, Planner
from tfnoise.studies.more_seeds import seeds_at_each_look
from tfnoise.studies.results import Run, find_runs, measurements, read_study


def test_a_grid_has_each_distinct_run_once():
    found = cells("--noise=none,uniform,wordnet", "--noise_rate=0,0.4", "--clusters=2,5", "--noflip", "--seed=3,4")
    assert [cell.name for cell in found][::2] == [
        "seed=3",
        "noise=uniform noise_rate=0.4 seed=3",
        "noise=wordnet noise_rate=0.4 clusters=2 seed=3",
        "noise=wordnet noise_rate=0.4 clusters=5 seed=3",
    ]
    assert not any(cell.settings.flip for cell in found)
    assert {(cell.reference.noise, cell.reference.seed + cell.settings.seed) for cell in found} == {(None, 7)}
    assert [cell.settings.source for cell in cells("--source=José's cats,C:\\b", "--robust=true")] == [
        "José's cats",
        "C:\\b",
    ]


def test_the_full_grids_are_the_papers():
    noise = Counter(
        (one.model, one.noise, one.clusters) for one in (cell.settings for cell in config("study_noise_paper"))
    )
    assert {key[1:]: count for key, count in noise.items() if key[0] == "resnet50"} == {
        (None, None): 3,
        ("uniform", None): 6,
        ("wordnet", 50): 6,
        ("wordnet", 10): 6,
    }
    assert noise.total() == 21 + 2 * 5
    whole = [cell.settings for cell in config("study_tensor_paper") if cell.settings.train_fraction == 1]
    assert len({(one.dataset, one.model, one.target, one.seed) for one in whole}) == len(whole) == 2 * 2 * 48 * 5
    assert [len(config(name)) for name in ("quick_study", "study_noise_small", "study_tensor_small")] == [18, 30, 54]


def test_a_runs_folder_follows_its_inputs_and_not_the_grid(folder, tmp_path):
    def place(**settings):
        return Planner(tmp_path).run(api.TrainSettings(source=folder, **settings)).folder

    first = place()
    assert place(checkpoint_seconds=5) == first != place(epochs=2)
    Path("own.csv").write_text("id,label\ncat/0.png,dog\n")
    api.make_labels(api.LabelSettings(source=folder, import_csv="own.csv"))
    relabelled = place(labels="own")
    Path("own.csv").write_text("id,label\ncat/0.png,fox\n")
    api.make_labels(api.LabelSettings(source=folder, import_csv="own.csv"))
    assert place(labels="own") != relabelled
    save(picture(9), folder / "cat" / "new.png")
    assert place() != first


def test_a_study_that_format_1_stored_keeps_its_folders_and_its_table(tmp_path):
    """Never make these files again: they stand for what users have on disk."""
    shutil.copytree(ROOT / "tests" / "format1", tmp_path, dirs_exist_ok=True)
    planner = Planner(tmp_path / "study")
    grid = cells("--dataset=tints", "--labels=none,mine", "--steps=2", "--probe=attack --attack=fgsm")
    planned = {planner.run(cell.settings).folder: [job.folder for job in planner.probes(cell)] for cell in grid}
    assert planned == {path: run.probes for path, run in read_study(tmp_path / "study").items()}
    api.report(api.ReportSettings(paths=("study",), out_dir="again"))
    assert Path("again/results.csv").read_text() == Path("study/results.csv").read_text()


def start_study(*flags, prelude=""):
    """Without the forecast, which takes as long as a tiny run."""
    return start(
        "study", *flags, prelude=f"{prelude}\nimport tfnoise.studies.running as it\nit._forecast = lambda *_: 0"
    )


def test_shards_with_a_kill_and_a_failure_give_the_table_of_one_process(split_folder):
    common = [f"--source={split_folder}", "--steps=3", "--precision=float32", "--json"]
    grid = [*common, "--noise=none,uniform", "--noise_rate=0.5", "--probe=cca --layers=block1"]
    whole, first = start_study(*grid, "--study_dir=whole", "--jobs=2"), start_study(*grid, "--shard=1/2")
    while not list(Path().glob("study/runs/*/run.json")):
        assert first.poll() is None
        time.sleep(0.05)
    first.kill()
    first.communicate()
    for process in (start_study(*grid, "--shard=2/2"), start_study(*grid, "--shard=1/2"), whole):
        assert not result_of(process)["failed"]
    table = Path("study/results.csv").read_text()
    assert table == Path("whole/results.csv").read_text() and ",distance,block1," in table

    stamps = {path: path.stat().st_mtime_ns for path in Path().glob("study/runs/*/metrics.json")}
    grown = start_study(*grid, "--also=--noise=none --labels=absent")
    output, errors = grown.communicate()
    assert grown.returncode and re.search(r"labels=absent: .*no label set", errors) and "1 of 3 runs" in errors
    assert json.loads(output)["finished"] == 2 and Path("study/results.csv").read_text() == table
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}

    Path("elsewhere").mkdir()
    shutil.copy("study/results.csv", "elsewhere")
    assert result_of(start_study(*grid, "--study_dir=elsewhere"))["finished"] == 2
    assert Path("elsewhere/results.csv").read_text() == table and not Path("elsewhere/runs").exists()
    assert "cores, float32" in table


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_an_interrupted_study_leaves_no_job_running(split_folder):
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # a runner may ignore it
    study = start_study(f"--source={split_folder}", "--steps=1000000", "--seed=0,1,2", "--jobs=2", prelude=prelude)
    while len(started := list(Path().glob("study/runs/*/run.json"))) < 2:
        assert study.poll() is None
        time.sleep(0.05)
    study.send_signal(signal.SIGINT)
    assert "interrupted" in study.communicate(timeout=60)[1]
    for description in started:
        FileLock(description.with_name(".run.json.lock")).acquire(blocking=False)  # a live run holds it
    assert len(list(Path().glob("study/runs/*/log.txt"))) == 2


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), min_size=2, max_size=6))
def test_a_difference_is_resolved_when_a_paired_t_test_says_so(pairs):
    one, other = ({seed: pair[side] for seed, pair in enumerate(pairs)} for side in (0, 1))
    found = paired(one | {99: 5}, dict(reversed(other.items())))
    if len({first - second for first, second in pairs}) > 1:
        test = ttest_rel(*zip(*pairs, strict=True))
        assert found.interval == pytest.approx(tuple(test.confidence_interval()))
        assert (found.verdict in ("higher", "lower")) == (test.pvalue < 0.05)
    assert paired({0: 1}, {0: 0}).verdict == "unresolved"


def test_noise_is_compared_with_clean_labels_and_with_other_noise():
    rows = [
        Measurement(
            "run", (*condition, ("train_fraction", 1)), seed, "train", "test_accuracy", "", accuracy + seed * spread
        )
        for noise, rate, clusters, accuracy, spread in (
            (None, None, None, 0.9, 0.01),
            ("uniform", 0.4, None, 0.7, 0.011),
            ("wordnet", 0.4, 5, 0.72, 0),
        )
        for condition in [(("target", "Category"), ("noise", noise), ("noise_rate", rate), ("clusters", clusters))]
        for seed in range(3)
    ]
    table, by_rate = sections(rows)
    assert [(name, baseline, one.verdict) for name, baseline, _, one in table.comparisons] == [
        ("uniform, at 40%", "no noise", "lower"),
        ("wordnet (5 clusters), at 40%", "no noise", "lower"),
        ("wordnet (5 clusters), at 40%", "uniform, at 40%", "unresolved"),
    ]
    assert [(at, one.mean) for _, at, one in by_rate.summaries][:2] == [
        (0, pytest.approx(0.91)),
        (0.4, pytest.approx(0.711)),
    ]


def test_a_report_names_every_difference_and_keeps_test_sets_apart(finished_runs, tmp_path):
    for name, flags, metrics in (
        ("a", {}, {}),
        ("b", {"robust": True, "epochs": 1}, {}),
        ("c", {}, {"test_set": "1f"}),
    ):
        run = shutil.copytree(finished_runs["Category"]["run_dir"], tmp_path / name)
        about = read_json(run / "run.json")
        write_json(run / "run.json", about | {"flags": about["flags"] | flags})
        write_json(run / "metrics.json", read_json(run / "metrics.json") | metrics)
    own, relabelled = sections(measurements({tmp_path / name: Run() for name in "abc"}))[:2]
    assert [name for name, _, _ in own.summaries] == ["epochs=20.0, plain", "epochs=1, robust of release 0.3"]
    assert "test_set=1f" in relabelled.detail and not own.comparisons + relabelled.comparisons


def test_a_report_of_any_runs_holds_their_probes_and_keeps_names_as_text(finished_runs, tmp_path):
    for target, metrics in finished_runs.items():
        run = shutil.copytree(metrics["run_dir"], tmp_path / "runs" / f"={target}")
        about = read_json(run / "run.json")
        write_json(run / "run.json", about | {"flags": about["flags"] | {"target": f"<b>${target}$"}})
    attacked = api.attack(api.AttackSettings(model_dir="runs/=Category", attack="fgsm"))
    written = api.report(api.ReportSettings(paths=("runs",)))
    rows = list(csv.DictReader(Path(written["results"]).read_text().splitlines()))
    assert {row["run"]: float(row["value"]) for row in rows if row["metric"] == "test_accuracy"} == {
        f"'={target}": metrics["test_accuracy"] for target, metrics in finished_runs.items()
    }
    assert [float(row["value"]) for row in rows if row["metric"] == "accuracy"] == [
        attacked["clean_accuracy"],
        *(row["accuracy"] for row in attacked["results"]),
    ]
    assert r"\textless{}b\textgreater{}\$Crypt\_Gs2\$ &" in Path(written["tables"]).read_text()
    assert {path.read_bytes()[:4] for path in Path(written["figures"]).glob("*.pdf")} == {b"%PDF"}
    page = Path(written["report"]).read_text("utf-8")
    assert "Accuracy against ε" in page and "&lt;b&gt;" in page and "<b>" not in page and "http:" not in page


def test_equal_differences_resolve_nothing_until_a_sign_test_would():
    def verdict(seeds, gap=0.001):
        return paired({seed: 0.3 * seed + gap for seed in range(seeds)}, {seed: 0.3 * seed for seed in range(seeds)})

    assert [verdict(seeds).verdict for seeds in (2, 5, 6)] == ["unresolved", "unresolved", "higher"]
    assert paired({0: 0.001, 1: -0.002, 2: 0.002}, dict.fromkeys(range(3), 0)).verdict == "none above one point"


def test_intervals_hold_when_seeds_are_added_until_one_excludes_zero():
    looks = seeds_at_each_look(cells("--seed=0,1,5"), 20)
    assert list(map(len, looks)) == [3, 6, 12, 20] and len(set(looks[-1])) == 20
    draws = np.random.default_rng(0).normal(size=(1500, 20))
    missed = [any(np.prod(t_interval(one[: len(seeds)], len(looks))) > 0 for seeds in looks) for one in draws]
    assert 0.025 < np.mean(missed) < 0.06


def invented(accuracy, methods, noises, seeds=3, metric="test_accuracy", places=("",)):
    shared = {"target": "Category", "clusters": None, "train_fraction": 1}
    return [
        Measurement("run", tuple((shared | given).items()), seed, "train", metric, at, accuracy(method, noise, seed))
        for method in methods
        for noise, rate, labels in noises
        for given in [{"noise": noise, "noise_rate": rate, "labels": labels, "method": method}]
        for seed in range(seeds)
        for at in places
    ]


def test_methods_by_noises_make_a_table_and_peoples_labels_are_a_noise():
    def accuracy(method, noise, seed):
        return 0.8 - 0.1 * bool(noise) + (0.01 * seed if method == "plain" else 0.05 + 0.011 * seed)

    rows = invented(accuracy, ("plain", "a_b"), [(None, None, None), ("symmetric", 0.4, None), (None, None, "worst")])
    text = latex([("Test", sections(rows)[0].table, "")])
    assert r" & no noise & symmetric at 40\% & labels=worst \\" in text
    assert r"plain & 81.00 $\pm$ 1.00 & 71.00 $\pm$ 1.00 &" in text and r"a\_b & \textbf{86.10 $\pm$ 1.10} &" in text
    assert "no noise" not in shared_settings([row for row in rows if dict(row.condition)["labels"]])


def test_a_longer_method_is_said_to_be_so_and_is_not_drawn_alone():
    clean = [(None, None, None)]
    rows = invented(lambda *_: 0.5, ("plain", "robust"), clean) + invented(
        lambda *_: 4, ["robust"], clean, metric="length"
    )
    for method, epochs in (("plain", (1,)), ("robust", (1, 4))):
        rows += invented(lambda *_: 0.5, [method], clean, metric="accuracy_by_epoch", places=epochs)
    accuracy, by_epoch = sections(rows)
    assert "robust took up to 4 times the steps" in latex([(accuracy.caption, accuracy.table, accuracy.note)])
    assert [(name, at) for name, at, _ in by_epoch.summaries] == [("plain", 1), ("robust", 1), ("robust", 4)]


def test_in_a_folder_of_runs_methods_are_compared_with_plain_training(finished_runs):
    for name, flags in (("a", {"robust": True}), ("b", {"method": "gce"}), ("c", {})):
        run = shutil.copytree(finished_runs["Category"]["run_dir"], Path("runs", name))
        about = read_json(run / "run.json")
        write_json(run / "run.json", about | {"flags": about["flags"] | flags})
    rows = measurements(find_runs(Path("runs")))
    assert {baseline for _, baseline, *_ in sections(rows)[0].comparisons} == {"plain"}
    assert {row.run for row in rows if dict(row.condition)["robust"]} == {"a"}


def test_a_colour_keeps_its_meaning_between_figures():
    noises, curve = [(None, None, None), ("symmetric", 0.4, None)], {"metric": "accuracy_by_epoch", "places": (1, 2)}
    rows = invented(lambda *_: 0.5, "abcdef", noises[:1], **curve) + invented(
        lambda *_: 0.5, "gfedcb", noises[1:], **curve
    )
    lines = [line for one in sections(rows) for line in one.figure.axes[0].lines if line.get_label().startswith(" ")]
    assert len(lines) == 12
    assert (
        len({(line.get_label(), line.get_color()) for line in lines}) == len({line.get_color() for line in lines}) == 7
    )


def test_seeds_are_added_only_where_a_comparison_is_open(split_folder, monkeypatch, capsys):
    def pretend(jobs, at_once):
        for job in jobs:
            settings = parse_flags(api.TrainSettings, job.words)[0]
            gap = {"plain": 0, "gce": 0.2 + 1e-3 * settings.seed, "sce": 0.03 * (-1) ** settings.seed}
            job.folder.mkdir(parents=True)
            write_json(job.folder / "metrics.json", {"test_accuracy": 0.5 + gap[settings.chosen_method]})
            write_json(job.folder / "history.json", {"points": []})
            about = {"identity": {}, "classes": [], "flags": {"epochs": 1, "target": "Category"}}
            write_json(job.folder / "run.json", about)
        return []

    monkeypatch.setattr(running, "do_jobs", pretend)
    monkeypatch.setattr(running, "_announce", lambda *_: None)
    monkeypatch.setattr(Job, "is_done", property(lambda job: job.folder.exists()))
    runs = api.study(source=split_folder, method=["plain", "gce", "sce"], seed=[0, 1, 2], most_seeds=8)["runs"]
    assert Counter(run["name"].rpartition("seed")[0] for run in runs) == {
        "method=plain ": 8,
        "method=gce ": 3,
        "method=sce ": 8,
    }
    assert "widened" in Path("study/report.html").read_text("utf-8")
    assert "leaves out" not in capsys.readouterr().err
    api.study(source=split_folder, method=["gce"], seed=[0, 1, 2])
    assert "leaves out 16 earlier runs" in capsys.readouterr().err
