"""Outputs never replace inputs or people's files, and damage to them is found."""

import functools
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
from helpers import CLASSES, assert_same_weights, shown, start, write_cifar10, write_lines

from tfnoise import api, train
from tfnoise.api import (
    AttackSettings,
    AuditSettings,
    DataSettings,
    HierarchySettings,
    LabelSettings,
    ModelSettings,
    ReportSettings,
    SimilaritySettings,
    StudySettings,
    TargetSettings,
    UserError,
)
from tfnoise.runtime import errors
from tfnoise.runtime.backend import tf
from tfnoise.storage.run_files import is_finished

NOISE = {"noise": "uniform", "noise_rate": 0.4}


def test_an_input_is_never_an_output_even_if_tfnoise_wrote_it(folder):
    table = folder / "t.csv"
    api.make_labels(LabelSettings(source=folder, **NOISE, csv=table))
    content = table.read_bytes()
    api.bake_images(DataSettings(source=table, dataset="t"))
    for data in ({"source": table, **NOISE}, {"dataset": "t", **NOISE}, {"source": folder, "import_csv": table}):
        with pytest.raises(UserError, match="is an input"):
            api.make_labels(LabelSettings(**data, csv=table))
    assert table.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("a.csv", lambda: api.make_labels(LabelSettings(source="shapes", **NOISE, csv="a.csv"))),
        ("a.png", lambda: api.make_labels(LabelSettings(source="shapes", **NOISE, png="a.png"))),
        ("a.npy", lambda: api.make_targets(TargetSettings(source="shapes", target="Noise_G1", npy="a.npy"))),
        ("a.csv", lambda: api.make_hierarchy(HierarchySettings(source="cifar", csv="a.csv"))),
    ],
)
def test_only_an_unedited_output_is_replaced(folder, tmp_path, name, command):
    write_cifar10(tmp_path / "cifar")
    for _ in range(2):
        Path(name).write_text("mine")
        with pytest.raises(UserError, match="would be lost"):
            command()
        assert Path(name).read_text() == "mine"
        Path(name).unlink()
        command()


def test_an_output_is_replaced_by_another_and_is_never_taken_for_data(folder):
    before = shown(folder)
    for rate in (0.2, 0.6):
        api.make_labels(LabelSettings(source=folder, noise="uniform", noise_rate=rate, png=folder / "cat" / "a.png"))
    assert shown(folder) == before


@pytest.mark.parametrize(
    "name", ["results.csv", "report.html", "estimated_matrix.csv", "accuracy.png", "similarity.png"]
)
def test_a_folder_with_someones_file_is_refused_before_the_work(finished_runs, folder, name):
    run, path = finished_runs["Category"]["run_dir"], write_lines(name, "mine")
    report = functools.partial(api.report, ReportSettings(paths=(run,), out_dir="."))
    study = functools.partial(api.study, StudySettings(grid=f"--source={folder}", study_dir="."))
    audit = functools.partial(api.audit, AuditSettings(source=folder, out_dir="."))
    commands = {
        "results.csv": [report, study],
        "report.html": [report, audit],
        "estimated_matrix.csv": [audit],
        "accuracy.png": [lambda: api.attack(AttackSettings(model_dir=run, out_dir="."))],
        "similarity.png": [lambda: api.cca(SimilaritySettings(reference=run, model_dir=run, out_dir="."))],
    }
    for command in commands[name]:
        with pytest.raises(UserError, match=f"{name} is yours"):
            command()
    assert path.read_text() == "mine\n"


def test_a_figure_has_the_format_of_its_name(folder):
    api.make_labels(LabelSettings(source=folder, **NOISE, png="a.pdf"))
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(UserError, match=r"must end in one of \.png"):
        LabelSettings(**NOISE, png="a.docx")


@pytest.mark.parametrize("harm", ["zeroed weights", "cut export"])
def test_a_damaged_run_is_noticed_and_mended(finished_runs, harm):
    whole = finished_runs["Category"]["run_dir"]
    run = shutil.copytree(whole, Path("run [1] é"))
    if harm == "cut export":
        os.truncate(run / "saved_model/variables/variables.data-00000-of-00001", 1000)
        assert not is_finished(run)
    else:
        with (run / "weights.safetensors").open("r+b") as file:
            file.seek(500_000)
            file.write(bytes(40))
        with pytest.raises(UserError, match="is damaged"):
            api.load_model(ModelSettings(model_dir=run))
    save_model = tf.saved_model.save

    def as_on_windows(module, path, **options):
        assert path.isascii()
        save_model(module, path, **options)

    with mock.patch.object(tf.saved_model, "save", as_on_windows):
        train.COMMAND.main([f"--flagfile={run}/flags.txt", f"--run_dir={run}"])
    assert_same_weights(whole, run)
    assert api.load_model(ModelSettings(model_dir=run / "saved_model")).classes == CLASSES and is_finished(run)


def test_help_can_be_redirected_under_a_windows_code_page():
    output, errors = start("attack", "--help", PYTHONUTF8="0", PYTHONIOENCODING="cp1252").communicate()
    assert "ε" in output and not errors


@pytest.mark.parametrize(
    ("system", "word", "expected"),
    [
        ("win32", r"C:\runs\é", r"C:\runs\é"),
        ("win32", r"C:\my runs", r'"C:\my runs"'),
        ("linux", "my runs", "'my runs'"),
    ],
)
def test_hints_are_quoted_for_the_systems_shell(monkeypatch, system, word, expected):
    monkeypatch.setattr(errors, "sys", mock.Mock(platform=system))
    assert errors.quoted(word) == expected
