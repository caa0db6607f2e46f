"""What release 0.3.2 stored, in its default folder. Never make the archive again: it stands for users' disks."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import stand_in_weights
from helpers import ROOT, cells, picture, save, shown, write_lines
from PIL import Image

from tfnoise import api
from tfnoise.api import (
    DataSettings,
    LabelSettings,
    ModelSettings,
    PredictSettings,
    PruneSettings,
    ReportSettings,
    TrainSettings,
    TransferSettings,
    UserError,
)
from tfnoise.data.selection import select
from tfnoise.storage.run_files import is_finished
from tfnoise.studies.jobs import Planner
from tfnoise.training.devices import choose_devices
from tfnoise.training.run_folder import RunFolder
from tfnoise.training.trainer import Trainer

KINDS = [
    "fast",
    "wide",
    "tensor",
    "transfer",
    "resnet20",
    "resnet110",
    "vgg19",
    "resnet50",
    "densenet121",
    "vgg19_imagenet",
]


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.delenv("TFNOISE_DATA_DIR")
    with tarfile.open(ROOT / "tests" / "format1" / "home.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for path in (*tmp_path.rglob("*.json"), *tmp_path.rglob("flags.txt")):
        path.write_text(path.read_text().replace("/example", tmp_path.as_posix()))
    return json.loads(Path("expected.json").read_text())


def scores_of(run):
    images = api.open_dataset(DataSettings(dataset="photos")).test.pixels() / np.float32(255)
    return api.load_model(ModelSettings(model_dir=run)).scores(images)


def test_datasets_open_where_they_lie_and_a_new_bake_is_the_same(expected, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.glob("cache/tfnoise/*/**/*.tfrecord")}
    for name, fingerprint in expected["fingerprints"].items():
        dataset = api.open_dataset(DataSettings(source=name))
        assert (dataset.folder, dataset.fingerprint) == (tmp_path / "cache" / "tfnoise" / name, fingerprint)
        assert api.open_dataset(DataSettings(source=name, dataset="new" + name)).fingerprint == fingerprint
    assert api.make_labels(LabelSettings(dataset="large", labels="uniform-0.5-seed0"))["requested_rate"] == 0.5
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("change", ["rename", "gone", "manifest", "moved"])
def test_a_label_set_is_kept_by_picture_and_outside_the_cache(expected, change):
    decisions = dict(expected["mine"])
    if change == "rename":
        Path("photos", first := next(iter(decisions))).rename("photos/cat/renamed.bmp")
        decisions["cat/renamed.bmp"] = decisions.pop(first)
    elif change == "manifest":
        Path("cache/tfnoise/photos/manifest.json").write_text("")
    else:
        Path("photos").rename("aside")
    if change == "moved":
        shown("aside", "mine")
    else:
        api.open_dataset(DataSettings(dataset="photos") if change == "gone" else DataSettings(source="photos"))
    shutil.rmtree("cache")
    api.make_labels(
        LabelSettings(source="aside" if change in ("gone", "moved") else "photos", labels="mine", csv="out.csv")
    )
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert {row["id"]: row["label"] for row in rows} == decisions and {row["annotator"] for row in rows} == {"p1"}


def test_default_folders_keep_their_names(expected):
    for settings, name in expected["names"]:
        given = TrainSettings(**settings)
        trainer = Trainer.of(given, select(given), choose_devices())
        assert (RunFolder(trainer).path.name == name) != given.robust  # a new robust run is another computation
        trainer.plan_for(trainer.pass_bytes, revisions={})
        assert RunFolder(trainer).path.name == name
    planner = Planner(Path("study"))
    grid = cells(*expected["study"]["flags"])
    found = [[job.folder.name for job in (planner.run(cell.settings), *planner.probes(cell))] for cell in grid]
    assert found == expected["study"]["folders"]


def test_a_finished_run_scores_as_it_did_after_its_source_has_changed(expected, capsys):
    np.testing.assert_allclose(scores_of("whole/saved_model"), expected["whole"]["scores"], atol=1e-3)
    assert is_finished(Path("whole"))
    for path in list(Path("photos").glob("*/*.bmp")):
        Image.open(path).save(path.with_suffix(".jpg"), quality=95, subsampling=0)
        path.unlink()
    other = api.predict(PredictSettings(model_dir="whole", source="photos", test_fraction=0.9))
    assert other["left_out"] > 15 and other["images"] <= 5
    api.bake_images(DataSettings(source="photos"))
    assert not api.prune(PruneSettings())["freed"]
    assert api.predict(PredictSettings(model_dir="whole"))["accuracy"] == expected["whole"]["accuracy"]
    shutil.rmtree("cache")
    assert api.predict(PredictSettings(model_dir="whole", source="photos", labels="none"))["left_out"] is None
    assert "overlap is unknown" in capsys.readouterr().err


def test_its_report_is_made_again_and_the_old_table_stays(expected):
    table = Path("report/results.csv").read_text()
    api.report(ReportSettings(paths=("whole",), out_dir="report"))
    assert [path.read_text() for path in Path("report").glob("results-earlier-*.csv")] == [table]
    old, new = (list(csv.DictReader(text.splitlines())) for text in (table, Path("report/results.csv").read_text()))
    assert [{name: row[name] for name in old[0]} for row in new] == old


def test_damage_is_found_without_checksums(expected):
    for name in ("saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"):
        content = (path := Path("whole/saved_model", name)).read_bytes()
        path.write_bytes(content[: len(content) // 2])
        assert not is_finished(Path("whole"))
        path.write_bytes(content)
    with Path("whole/weights.safetensors").open("r+b") as file:
        file.seek(500_000)
        file.write(bytes(400_000))
    with pytest.raises(UserError, match="is damaged"):
        api.load_model(ModelSettings(model_dir="whole"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_network_opens_and_resumes_as_it_began(expected, monkeypatch, kind):
    own = expected["networks"][kind]
    stand_in_weights.fill_in(Path("finished", kind))
    np.testing.assert_allclose(scores_of(f"finished/{kind}"), own["scores"], rtol=2e-3, atol=2e-3)
    shutil.rmtree("finished")

    stand_in_weights.fill_in(run := Path("runs", own["folder"]).resolve())
    save(picture(99), Path("photos/cat/new.png"))
    write_lines("mine.csv", "id,label", "dog/0.bmp,drop")
    api.make_labels(LabelSettings(source="photos", import_csv="mine.csv"))
    after = {}

    def last_step(folder, stepper, progress):
        after.update(
            {name: stepper.state()[name].numpy() for name in own["moved"]}, step=progress.step, run=folder.path
        )
        raise KeyboardInterrupt  # what follows is slow for the large networks, and reads nothing old

    monkeypatch.setattr(RunFolder, "save", last_step)
    with pytest.raises(KeyboardInterrupt):
        api.transfer(TransferSettings(**own["settings"])) if kind == "transfer" else api.train(
            TrainSettings(**own["settings"])
        )
    shutil.rmtree("runs")
    assert (after["run"], after["step"]) == (run, 3)
    for name, moved in own["moved"].items():
        found = (after[name] - stand_in_weights.values(name, after[name].shape)).ravel()[:6]
        np.testing.assert_allclose(found, moved, atol=0.03 * np.abs(moved).max(), err_msg=name)
