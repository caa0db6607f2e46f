import dataclasses
import io

import numpy as np
import pytest
from helpers import write_classes
from PIL import Image

from tfnoise.api import DataSettings, open_dataset
from tfnoise.data.augmentation import Augmentation
from tfnoise.data.pipeline import Batches
from tfnoise.training.devices import choose_devices


@pytest.fixture
def examples(split_folder):
    return open_dataset(DataSettings(source=split_folder)).train


@pytest.fixture
def photos(tmp_path):
    return open_dataset(
        DataSettings(source=write_classes(tmp_path / "p", each=3, size=(300, 256), extension="jpg"))
    ).train


def read(batches, steps, *share):
    return np.concatenate([images for images, *_ in batches.dataset(steps, *share)])


@pytest.mark.parametrize("size", [16, 72, 100])
def test_each_image_comes_once_an_epoch_in_well_mixed_batches(examples, size):
    batches = Batches(examples, size, Augmentation(), True, 0)
    ids = np.concatenate([batches.draw(step)[0].ids for step in range(10)])
    assert sorted(ids[:72]) == sorted(ids[72:144]) == sorted(examples.ids) and list(ids[:72]) != list(ids[72:144])
    assert len(set(batches.draw(0)[0].labels)) == 3  # though the source is sorted by class


def test_flips_alternate_by_epoch_and_can_be_turned_off(examples):
    batches = Batches(examples, 72, Augmentation(alternate_flips=True), True, 0)
    first, second = ({*drawn.ids[mirrored]} for drawn, _, mirrored in map(batches.draw, (0, 1)))
    assert len(first) == len(second) == 36 and not first & second
    assert not dataclasses.replace(batches, flip=False).draw(0)[2].any()


@pytest.mark.parametrize("padding", ["constant", "reflect"])
def test_thumbnails_are_padded_cropped_and_mirrored(examples, padding):
    batches = Batches(examples, 72, Augmentation(shift=4, padding=padding), True, 0)
    drawn, windows, mirrored = batches.draw(0)
    assert set(windows[:, :2].ravel()) == {-2, -1, 0, 1, 2}
    for image, pixels, (top, left, _, _), mirror in zip(
        read(batches, range(1)), drawn.pixels(), windows + 2, mirrored, strict=True
    ):
        padded = np.pad(pixels[:, ::-1] if mirror else pixels, ((2, 2), (2, 2), (0, 0)), padding)
        np.testing.assert_array_equal(image, padded[top : top + 16, left : left + 16])


@pytest.mark.parametrize("augmentation", [Augmentation(shift=4), Augmentation(resized_crop=True)])
def test_photos_are_cropped_as_pillow_crops_them(photos, augmentation):
    batches = Batches(photos, 6, augmentation, True, 0)
    drawn, windows, mirrored = batches.draw(0)
    for image, stored, (top, left, height, width), mirror in zip(
        read(batches, range(1)), drawn.stored(), windows.tolist(), mirrored, strict=True
    ):
        crop = Image.open(io.BytesIO(stored)).crop((left, top, left + width, top + height))
        expected = np.asarray(crop.resize((224, 224), Image.Resampling.BILINEAR), int)
        assert np.abs(image - (expected[:, ::-1] if mirror else expected)).mean() < 1


def test_resized_crops_keep_to_torchvisions_ranges(photos):
    many = photos[np.zeros(5000, int)]
    top, left, height, width = Augmentation(resized_crop=True).windows(many, np.random.default_rng(0)).T
    area, ratio = height * width / (300 * 256), width / height
    assert top.min() == left.min() == 0 and (top + height).max() == 256 and (left + width).max() == 300
    assert 0.078 < area.min() < 0.09 and area.max() > 0.95 and 0.74 < ratio.min() < 0.76 and 1.32 < ratio.max() < 1.35


@pytest.mark.parametrize("augmentation", [Augmentation(shift=4), Augmentation(resized_crop=True)])
def test_a_batch_is_the_same_however_it_is_reached_or_shared(examples, augmentation):
    batches = Batches(examples, 16, augmentation, True, 3)
    whole = read(batches, range(7))[-16:]
    np.testing.assert_array_equal(read(batches, range(6, 7)), whole)
    np.testing.assert_array_equal(read(batches, range(6, 7), 4, [2, 3]), whole[8:])


@pytest.mark.parametrize("kind", ["CPU", "GPU"])
def test_either_kind_of_device_is_fed_each_steps_draw(examples, kind):
    batches, devices = Batches(examples, 16, Augmentation(), True, 0), dataclasses.replace(choose_devices(), kind=kind)
    fed = [
        devices.strategy.experimental_local_results(labels) for _, labels, _ in devices.distribute(batches, range(3, 6))
    ]
    drawn = [batches.draw(step)[0].labels for step in range(3, 6)]
    np.testing.assert_array_equal(list(map(np.concatenate, fed)), drawn)
