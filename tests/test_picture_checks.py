"""Near copies, outliers and poor quality, on synthetic pictures and features whose truth is known."""

import io
import subprocess
import sys

import numpy as np
import pytest
from helpers import save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from tfnoise import api
from tfnoise.checks import copies
from tfnoise.checks.copies import find_copies
from tfnoise.checks.neighbours import Neighbours, nearest, unit_length
from tfnoise.checks.outliers import find_outliers
from tfnoise.checks.quality import class_medians, find_poor_quality, measure_quality
from tfnoise.probes.audit.pictures import check_pictures


def scene(seed, size=(128, 128), shapes=60):
    """Overlapping discs, which have a photo's edges and spectrum."""
    random = np.random.default_rng(seed)
    draw = ImageDraw.Draw(image := Image.new("RGB", size, "grey"))
    for radius in np.sort(random.uniform(0.03, 0.2, shapes) * min(size))[::-1]:
        draw.circle(tuple(random.random(2) * size), radius, tuple(random.integers(256, size=3).tolist()))
    return image


def greys(images, side=32):
    return np.array([image.convert("L").resize((side, side)) for image in images])


def crop(image, left, top, right, bottom):
    return image.crop(tuple(np.round(np.array([left, top, right, bottom]) * (image.size * 2))))


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=25)
    return Image.open(file)


def members(groups):
    """The rows of group 1, of group 2, and so on."""
    return [np.flatnonzero(groups == number).tolist() for number in range(1, groups.max() + 1)]


SCENES = [scene(seed) for seed in range(30)]
COPIES = [
    lambda image: crop(image, 0.25, 0.05, 0.97, 0.85),
    ImageOps.mirror,
    lambda image: ImageEnhance.Color(image).enhance(0.2).point(lambda level: round(255 * (level / 255) ** 1.4)),
    lambda image: image.resize((60, 45)),
    recompressed,
    lambda image: recompressed(ImageOps.mirror(ImageEnhance.Contrast(crop(image, 0, 0.2, 0.8, 1)).enhance(0.6))),
]
SPOILT = {
    "blank": lambda image: Image.new("RGB", image.size, (30, 120, 200)),
    "dark": lambda image: ImageEnhance.Brightness(image).enhance(0.15),
    "bright": lambda image: Image.blend(image, Image.new("RGB", image.size, "white"), 0.85),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(min(image.size) / 40)),
}


@pytest.mark.parametrize("side", [28, 64])
def test_each_kind_of_copy_joins_its_original_and_nothing_else(side):
    found = find_copies(greys(SCENES + [change(image) for change, image in zip(COPIES, SCENES, strict=False)], side))
    assert sorted(members(found.group)) == [[row, 30 + row] for row in range(len(COPIES))]
    assert found.score[found.group > 0].min() > found.score[found.group == 0].max() + 0.2


@given(st.integers(0, 29), st.lists(st.floats(0, 0.15), min_size=4, max_size=4), st.booleans(), st.booleans())
def test_any_moderate_crop_is_found_in_either_order(row, cuts, is_mirrored, is_first):
    copy = crop(SCENES[row], cuts[0], cuts[1], 1 - cuts[2], 1 - cuts[3])
    pair = [SCENES[row], ImageOps.mirror(copy) if is_mirrored else copy]
    assert members(find_copies(greys([SCENES[row - 1], *pair[:: -1 if is_first else 1]])).group) == [[1, 2]]


def test_features_propose_a_crop_when_there_is_no_time_to_search_pixels(monkeypatch):
    monkeypatch.setattr(copies, "_MOST_COMPARISONS", 0)
    thumbnails = greys([*SCENES, COPIES[0](SCENES[7]), ImageOps.mirror(SCENES[3])])
    rows = (np.arange(32)[:, None] + [1, 2]) % 32
    rows[30, 1] = 7  # only the crop names its original
    assert members(find_copies(thumbnails, Neighbours(rows, np.ones(rows.shape))).group) == [[7, 30]]
    assert [3, 31] in members(find_copies(thumbnails).group)


def test_groups_across_splits_or_labels_come_first_and_then_the_closest():
    images = [*SCENES[:4], COPIES[5](SCENES[0]), SCENES[1], COPIES[5](SCENES[2]), SCENES[3]]
    splits, labels = [0, 0, 0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 0, 0, 1]
    found = find_copies(greys(images), sides=np.array([splits, labels]))
    assert members(found.group) == [[3, 7], [2, 6], [1, 5], [0, 4]]


def test_known_copies_stay_together_and_ignored_pictures_apart():
    images = [SCENES[0], SCENES[1], COPIES[0](SCENES[0]), SCENES[2], SCENES[2], SCENES[2]]
    found = find_copies(greys(images), known=np.array([0, 0, 2, 3, 3, 5]), ignored=np.arange(6) >= 3)
    assert found.group.tolist() == [1, 1, 1, 0, 0, 0]


def test_many_crops_of_one_picture_are_all_reported():
    cuts = np.random.default_rng(0).uniform(0, 0.12, (8, 4))
    found = find_copies(greys(SCENES + [crop(SCENES[0], a, b, 1 - c, 1 - d) for a, b, c, d in cuts]))
    assert members(found.group) == [[0, *range(30, 38)]]


def test_the_frames_of_a_panning_film_are_not_one_group():
    panorama = scene(0, (1000, 128), shapes=500)
    found = find_copies(greys([panorama.crop((left, 0, left + 128, 128)) for left in range(0, 800, 8)]))
    assert 1 < max(map(len, members(found.group))) <= 15


def test_one_object_on_other_backgrounds_and_plain_stripes_are_not_copies():
    shots = [image.copy() for image in SCENES[:10]]
    for shot in shots:
        shot.paste(SCENES[29].resize((56, 80)), (36, 24))
    for left in range(30, 50, 2):  # any two of these can be stretched to fit
        shots.append(Image.new("RGB", (128, 128)))
        shots[-1].paste("white", (left, 0, 2 * left + 10, 128))
    assert not find_copies(greys(shots, 64)).group.any()


def test_a_set_of_look_alikes_needs_closer_matches_but_a_set_of_worn_copies_does_not():
    random, shapes = np.random.default_rng(0), [Image.new("L", (64, 64)) for _ in range(120)]
    for shape in shapes:
        circle = (*random.uniform(22, 42, 2), random.uniform(10, 20))
        ImageDraw.Draw(shape).regular_polygon(circle, int(random.integers(3, 5)), random.uniform(0, 360), "white")
    found = find_copies(greys(shapes))
    assert (found.score > 0.8).mean() > 0.4 > 0.1 > (found.group > 0).mean()

    worn = greys(SCENES) + random.normal(0, np.linspace(9, 14, 30)[:, None, None], (30, 32, 32))
    found = find_copies(np.concatenate([greys(SCENES), worn]))
    assert np.median(found.score) < 0.93
    assert sorted(members(found.group)) == [[row, 30 + row] for row in range(30)]


def test_under_a_fixed_camera_only_a_true_copy_is_one():
    shots = [SCENES[0].copy() for _ in range(25)]
    for number, shot in enumerate(shots):
        shot.paste(SCENES[number + 1].resize((20, 20)), (20 + number % 5 * 17, 20 + number // 5 * 17))
    assert members(find_copies(greys([*shots, ImageOps.mirror(shots[3])], 64)).group) == [[3, 25]]


def test_one_picture_or_only_flat_ones_have_no_copies():
    assert find_copies(greys(SCENES[:1])).group.tolist() == [0]
    found = find_copies(np.full((5, 8, 8), 200, np.uint8))
    assert not found.group.any()
    assert np.isfinite(found.score).all()


def quality(images, labels=None):
    labels = np.zeros(len(images), int) if labels is None else np.array(labels)
    return find_poor_quality(measure_quality(np.array(images)), labels)


def test_each_spoilt_picture_is_named_for_what_it_is():
    found = quality(SCENES[:16] + [spoil(SCENES[20]) for spoil in SPOILT.values()])
    assert found.kind.tolist() == [""] * 16 + list(SPOILT)
    assert ((found.score > 1) == (found.kind != "")).all()


def test_a_shaken_camera_is_blur_but_a_soft_background_or_a_deep_blue_is_no_fault():
    portrait = SPOILT["blurred"](SCENES[20])
    portrait.paste(SCENES[21].crop((40, 40, 88, 88)), (40, 40))
    blue = Image.fromarray(np.asarray(SCENES[22]) * np.array([0, 0, 1], np.uint8))
    shaken = SCENES[23].filter(ImageFilter.BoxBlur((5, 0)))
    assert quality([*SCENES[:16], portrait, blue, shaken]).kind[16:].tolist() == ["", "", "blurred"]


@pytest.mark.parametrize("kind", ["dark", "bright", "blurred"])
def test_a_whole_dataset_or_class_may_be_dark_pale_or_soft(kind):
    odd = [SPOILT[kind](image) for image in SCENES[:6]]
    assert quality([*odd, SPOILT["blank"](odd[0])]).kind.tolist() == [""] * 6 + ["blank"]
    found = quality([*odd, *SCENES, odd[0]], [1] * 6 + [0] * 31)
    assert found.kind.tolist() == [""] * 36 + [kind]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-9, 9)), min_size=1))
def test_class_medians_are_the_upper_medians(rows):
    labels, values = np.array(rows).T
    labels = np.unique(labels, return_inverse=True)[1]
    expected = [np.quantile(values[labels == label], 0.5, method="higher") for label in range(labels.max() + 1)]
    assert class_medians(values, labels).tolist() == expected


def clusters(sizes, seed=0, width=128, spread=0.7):
    """Features, and the cluster of each row."""
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return random.normal(size=(len(sizes), width))[labels] + random.normal(0, spread, (len(labels), width)), labels


def outliers(features, labels):
    found = find_outliers(features, nearest(unit_length(features)), labels)
    assert (found.flagged == (found.score > 1)).all()
    return np.flatnonzero(found.flagged).tolist()


@pytest.mark.parametrize("offset", [0, 3])
def test_strays_are_found_alone_or_alike_but_wrong_labels_and_small_classes_are_not(offset):
    features, labels = clusters([150, 150, 150, 4, 1, 30, 8, 1, 1])
    labels[:30] = 1
    labels[455:] = [*np.arange(30) % 3, *[2] * 8, 0, 1]
    assert outliers(features + offset, labels) == list(range(455, 495))


def test_a_variety_within_a_class_and_a_class_of_odds_and_ends_are_no_outliers():
    features, labels = clusters([300, 300, 30] + [1] * 40)
    assert outliers(features, np.r_[labels[:600], [0] * 30, [2] * 40]) == []


@given(st.lists(st.integers(1, 40), min_size=2, max_size=8), st.integers(0, 99))
def test_clean_classes_of_any_sizes_raise_few_alarms(sizes, seed):
    assert len(outliers(*clusters(sizes, seed))) <= 1


def test_twenty_pictures_are_enough_whatever_the_labels_numbers_and_the_features_lengths():
    features, labels = clusters([10, 9, 1])
    lengths = np.random.default_rng(0).uniform(0.1, 10, (20, 1))
    assert outliers((features * lengths).astype(np.float16), labels % 2 * 1000) == [19]
    assert outliers(np.ones((20, 4)), labels) == outliers(np.zeros((20, 4)), labels) == []


@pytest.mark.parametrize(("size", "extension"), [((200, 150), "jpg"), ((64, 48), "png")])
def test_a_folder_with_one_of_each_problem(tmp_path, size, extension):
    images = {f"train/{'ab'[seed % 2]}/{seed}": scene(seed, size) for seed in range(24)}
    images |= {f"test/{'ab'[seed % 2]}/{seed}": scene(seed, size) for seed in range(24, 28)}
    images |= {f"train/a/{kind}": spoil(scene(40 + seed, size)) for seed, (kind, spoil) in enumerate(SPOILT.items())}
    images |= {
        "train/b/blank": images["train/a/blank"],
        "train/a/same": images["train/a/0"],
        "test/a/crop": crop(images["train/a/2"], 0.1, 0.15, 0.95, 1),
        "train/a/stray": scene(50, size),
    }
    for name, image in images.items():
        save(image, tmp_path / "photos" / f"{name}.{extension}")
    dataset = api.open_dataset(tmp_path / "photos")
    examples, names = dataset.examples, np.array([image[:-4].split("/")[-1] for image in dataset.examples.ids])
    features = clusters([len(names)])[0]
    features[np.isin(names, ["stray", "blank"])] = clusters([1, 1, 1], seed=1)[0]

    for given_features in (features, None):
        neighbours = None if given_features is None else nearest(unit_length(features))
        found = check_pictures(dataset, examples, len(dataset.train), given_features, neighbours)
        assert [sorted(names[rows]) for rows in members(found.copy_group)] == [["2", "crop"], ["0", "same"]]
        assert found.poor_quality.tolist() == [name if name in SPOILT else "" for name in names]
        assert names[found.outlier].tolist() == ([] if neighbours is None else ["stray"])


def test_the_checks_load_no_tensorflow():
    code = "import sys, tfnoise.probes.audit.pictures; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
