import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
from helpers import CLASSES, picture, save, write_classes
from PIL import Image
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr

from tfnoise import api
from tfnoise.api import TargetSettings, UserError
from tfnoise.data.codebooks import open_codebook
from tfnoise.data.selection import select
from tfnoise.labels import codebooks, speech
from tfnoise.labels.hierarchies import named_hierarchy
from tfnoise.models.classifier import Blueprint, Classifier, assign_weights
from tfnoise.runtime.backend import tf
from tfnoise.settings.choices import RECIPES
from tfnoise.settings.targets import IMAGE_TARGETS, TARGET_NAMES
from tfnoise.settings.training import TrainSettings
from tfnoise.training.devices import choose_devices
from tfnoise.training.recipes import make_plan
from tfnoise.training.step import Stepper

needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")


def codebook(source, target, **settings):
    settings = TrainSettings(source=source, target=target, **settings)
    return open_codebook(select(settings), settings)


def tone(hertz, seconds=0.4, rate=22_050):
    return np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


@pytest.fixture
def recordings(tmp_path):
    (tmp_path / "wav").mkdir()
    for name, hertz in zip(CLASSES, (300, 1000, 4100), strict=True):
        stereo = np.repeat(tone(hertz, rate=44_100)[:, None], 2, axis=1)
        scipy.io.wavfile.write(tmp_path / "wav" / f"{name.title()}.WAV", 44_100, (stereo * 20_000).astype(np.int16))
    return tmp_path / "wav"


def test_the_paper_has_48_names():
    assert len(set(TARGET_NAMES) - {"Hierarchy"}) == 48


def test_hierarchy_labels_are_as_far_apart_as_their_classes(split_folder):
    Path("tree.csv").write_text("child,parent\ncat,pet\ndog,pet\nfox,wild\n")
    own = codebook(split_folder, "hierarchy", hierarchy="tree.csv", noise="uniform", noise_rate=0.5)
    squares = pdist(own.reshape(3, -1), "sqeuclidean")
    assert squares / squares[0] == pytest.approx([1, 2, 2], rel=1e-4)
    assert own.std() == pytest.approx(codebook(split_folder, "Crypt_Gs2").std(), rel=0.02)
    graph = named_hierarchy("cifar100")
    hops = graph.distances(list(graph.senses))
    labels = codebooks.hierarchy_labels(hops, 0)
    assert spearmanr(pdist(labels.reshape(100, -1)), squareform(hops)).statistic > 0.95


@pytest.mark.parametrize(
    ("crypt", "plain"), [("Crypt_Gs1", "Gray_s1"), ("Crypt_Ga1", "Gray_a1"), ("Crypt_Rs1", "RGB64_s1")]
)
def test_decrypting_a_label_gives_back_its_image(split_folder, crypt, plain):
    encrypted = codebook(split_folder, crypt, seed=4)
    for label, image in zip(encrypted, codebook(split_folder, plain, seed=4), strict=True):
        assert (
            codebooks.cipher(4).decryptor().update(label.astype(np.uint8).tobytes()) == image.astype(np.uint8).tobytes()
        )
    assert codebooks.entropy(encrypted) > 7.9


def test_bases_come_from_the_examples_and_labels_that_training_sees(split_folder):
    seen = {"noise": "uniform", "noise_rate": 0.8, "train_fraction": 0.5}
    train = select(TrainSettings(source=split_folder, **seen)).train
    grey = np.stack(
        [Image.fromarray(pixels).convert("L").resize((64, 64), Image.Resampling.BILINEAR) for pixels in train.pixels()]
    )
    samples, means = (codebook(split_folder, name, **seen)[..., 0] for name in ("Gray_s1", "Gray_a1"))
    for label in range(3):
        assert np.abs(grey[train.labels == label] - samples[label]).mean(axis=(1, 2)).min() < 0.5
        np.testing.assert_allclose(means[label], grey[train.labels == label].mean(axis=0), atol=1)


@pytest.mark.parametrize("family", sorted({name[:-1] for name in IMAGE_TARGETS}))
def test_the_three_ranges_share_their_draws(split_folder, family):
    first, second, third = (codebook(split_folder, f"{family}{number}") for number in (1, 2, 3))
    target, train = IMAGE_TARGETS[f"{family}1"], select(TrainSettings(source=split_folder)).train
    assert first.shape == (3, *target.shape) and first.min() >= 0 and first.max() <= 255
    np.testing.assert_allclose(second, first / 128 - 1, atol=1e-6)
    pixels = (
        train[train.labels == 1].pixels()
        if target.shape[2] == 3
        else train[train.labels == 1].pixels() @ [0.299, 0.587, 0.114]
    )
    np.testing.assert_allclose(third[1], (first[1] - pixels.mean()) / pixels.std(), atol=1e-3)


def test_noise_has_the_stated_strength(split_folder):
    once, twenty = codebook(split_folder, "Noise_G1"), codebook(split_folder, "Noise2_G1")
    assert (once.mean(), once.std()) == pytest.approx((128, 32), abs=1)
    assert 70 < twenty.std() < 90


def test_speech_is_in_decibels_with_low_bands_first_and_time_across(split_folder, recordings):
    labels = codebook(split_folder, "Speech", speech_dir=recordings)[..., 0]
    assert labels.shape == (3, 64, 64)
    np.testing.assert_allclose([labels.min(axis=(1, 2)), labels.max(axis=(1, 2))], [[-80] * 3, [0] * 3], atol=1e-4)
    assert labels[:, :, 15].argmax(axis=1).tolist() == [5, 21, 50]  # at 4.5, 15 and 35.5 of 45.2 mel
    assert (labels[:, :, 40:] == -80).all()  # 0.4 s is 34 frames
    shuffled = codebook(split_folder, "Shuffle", speech_dir=recordings)[..., 0]
    assert not np.array_equal(shuffled, labels)
    np.testing.assert_array_equal(np.sort(shuffled, axis=2), np.sort(labels, axis=2))


def test_long_names_that_begin_alike_stay_apart():
    one, other = (speech.mel_spectrogram(np.concatenate([tone(300, 1.5), tone(end)])) for end in (1000, 4000))
    assert np.abs(one - other).max() > 40


@needs_espeak
def test_espeak_speaks_any_name_as_text():
    labels = speech.speech_labels(["cat", "--version", "n01440764", "tench"], None)
    assert labels.shape == (4, 64, 64, 1) and np.abs(labels[0] - labels[1]).mean() > 3
    np.testing.assert_array_equal(labels[2], labels[3])


def test_missing_speech_is_explained(split_folder, recordings, monkeypatch):
    (recordings / "Dog.WAV").unlink()
    with pytest.raises(UserError, match=r"dog\.wav"):
        codebook(split_folder, "Speech", speech_dir=recordings)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match=r"espeak-ng.*--speech_dir"):
        codebook(split_folder, "Speech")


def test_an_own_array_is_a_codebook_and_edits_are_noticed(split_folder):
    own = np.random.default_rng(0).normal(size=(3, 112, 112, 1)).astype(np.float32)
    for scale in (1, 2):
        own[2] = own[0] + 0.5 * scale
        np.save("own.npy", own)
        result = api.make_targets(TargetSettings(source=split_folder, target="own.npy", npy="out.npy", png="out.png"))
        np.testing.assert_array_equal(np.load("out.npy"), own)
        assert (result["closest_classes"], result["smallest_distance"]) == (["cat", "fox"], pytest.approx(scale**2 / 4))
    assert Image.open("out.png").width > 300


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((3, 64, 64, 1)), "cat and dog have equal labels"),
        (np.ones((2, 64, 64, 1)), "must be one of"),
        (np.full((3, 64, 64), np.nan), "NaN"),
    ],
)
def test_bad_arrays_are_refused(split_folder, array, message):
    np.save("own.npy", array)
    with pytest.raises(UserError, match=message):
        codebook(split_folder, "own.npy")


def test_classes_with_the_same_picture_are_refused(tmp_path):
    write_classes(tmp_path / "s", ["a"], 1)
    for name in "bc":
        save(picture(0), tmp_path / "s" / name / "0.png")
    with pytest.raises(UserError, match="b and c have equal labels"):
        codebook(tmp_path / "s", "Crypt_Gs2")


def test_every_tensor_label_trains(split_folder, recordings):
    """One graph for each shape serves all its names, as tracing takes far longer than these steps."""
    train = select(TrainSettings(source=split_folder)).train.sample(12, 0)
    batch, devices = (
        (tf.constant(train.pixels()), tf.constant(train.labels), tf.constant(train.row)),
        choose_devices("float32"),
    )
    blueprint = Blueprint("fast", CLASSES, train.rule)
    plan, steppers = make_plan(TrainSettings(epochs=3), RECIPES["fast"], blueprint, len(train)), {}
    for name in TARGET_NAMES[1:-1]:
        labels = codebook(split_folder, name, speech_dir=recordings if name in ("Speech", "Shuffle") else None)
        if labels.shape not in steppers:
            with devices.strategy.scope():
                classifier = Classifier(blueprint, labels)
            classifier.adapt(train.pixels())
            stepper = Stepper(classifier, plan, devices, 0)
            steppers[labels.shape] = stepper, {key: value.numpy() for key, value in stepper.state().items()}
        stepper, initial = steppers[labels.shape]
        assign_weights(stepper.state(), initial | {"head.codebook": labels})
        losses = [float(stepper(batch, step)[0]) for step in range(plan.steps)]
        assert losses[-1] < losses[0], name
