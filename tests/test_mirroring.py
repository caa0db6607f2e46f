import numpy as np
import pytest
from helpers import TINY, save
from PIL import Image

from tfnoise import api
from tfnoise.api import TrainSettings
from tfnoise.data.selection import select
from tfnoise.training.devices import choose_devices
from tfnoise.training.trainer import Trainer


def write_arrows(root, count=120):
    random, (rows, columns) = np.random.default_rng(0), np.mgrid[:16, :16]
    for number in range(count):
        row, column = random.integers(6, 10, 2)
        head = (abs(rows - row) < columns - column + 5) & (columns < column + 2)
        pixels = (random.integers(0, 80, (16, 16)) + 170 * head).astype(np.uint8)
        save(Image.fromarray(pixels[:, :: (1, -1)[number % 2]]), root / ("left", "right")[number % 2] / f"{number}.png")
    return root


def flip_of(**given):
    settings = TrainSettings(**given)
    return Trainer.of(settings, select(settings), choose_devices()).settings.flip


def test_arrows_are_learnt_as_they_are_not_mirrored(tmp_path, capsys):
    metrics = api.train(TrainSettings(source=write_arrows(tmp_path / "s"), **TINY | {"epochs": 5}))
    assert metrics["test_accuracy"] > 0.95 and "confuse left with right" in capsys.readouterr().err


def test_a_flag_or_a_papers_recipe_overrides_the_data(tmp_path, folder):
    arrows = write_arrows(tmp_path / "s")
    assert flip_of(source=arrows, flip=True) and flip_of(source=arrows, recipe="cifar")
    assert flip_of(source=folder) and not flip_of(source=folder, flip=False)


def test_shoes_that_all_face_one_way_are_still_mirrored():
    assert flip_of()


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["cifar-10-batches-bin", "cifar-100-binary", "tiny-imagenet-200"])
def test_photos_are_mirrored(real_data, name):
    assert flip_of(source=real_data / name)
