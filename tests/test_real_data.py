import shutil

import numpy as np
import pytest
from helpers import CIFAR10

from tfnoise import api
from tfnoise.labels.speech import speech_labels

pytestmark = pytest.mark.realdata


@pytest.mark.parametrize(("column", "published"), [("worst", 0.4021), ("aggregate", 0.0901)])
def test_cifar10n_imports_at_its_published_rate(real_data, column, published):
    settings = api.LabelSettings(
        source=real_data / "cifar-10-batches-bin", import_csv=real_data / "cifar10n.csv", column=column
    )
    assert api.make_labels(settings)["realised_rate"] == pytest.approx(published, abs=3e-4)


@pytest.mark.parametrize(("name", "clusters"), [("cifar-100-binary", 5), ("tiny-imagenet-200", 10)])
def test_standard_sets_take_wordnet_noise(real_data, name, clusters):
    result = api.make_labels(api.LabelSettings(source=real_data / name, noise="wordnet", noise_rate=0.4))
    assert len(result["clusters"]) == clusters and result["realised_rate"] == pytest.approx(0.4, abs=0.015)


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
def test_speech_has_the_range_and_layout_of_chens(real_data):
    theirs, ours = np.load(real_data / "chen2021_cifar10_labels.npz")["speech"], speech_labels(CIFAR10, None)[..., 0]
    assert ours.shape == theirs.shape and (ours.min(), ours.max()) == pytest.approx(
        (theirs.min(), theirs.max()), abs=0.1
    )
    assert np.corrcoef(ours.mean(axis=(0, 2)), theirs.mean(axis=(0, 2)))[0, 1] > 0.7  # by band; the voices differ
    assert ours.mean() == pytest.approx(theirs.mean(), abs=5)
