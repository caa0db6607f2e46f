import numpy as np
import pytest
import scipy.stats
from helpers import CIFAR10, as_people_save
from hypothesis import given
from hypothesis import strategies as st

from tfnoise.labels import noise
from tfnoise.labels.draws import stratified_share, uniform_by_key
from tfnoise.labels.hierarchies import named_hierarchy
from tfnoise.labels.instance_noise import flip_rates
from tfnoise.labels.noise_models import noise_model
from tfnoise.runtime.errors import UserError
from tfnoise.settings.data import NoiseSettings

IDS = np.array([f"image/{index}" for index in range(30_000)], object)
MATRIX = np.array([[0.8, 0.15, 0.05], [0, 1, 0], [0.3, 0.1, 0.6]])


def uniform(classes, rate):
    return noise.cluster_matrix([range(classes)], rate)


def given_matrix(path):
    return noise_model(NoiseSettings(noise="matrix", matrix=path), ["cat", "dog", "fox"]).matrix


@pytest.mark.parametrize("matrix", [MATRIX, uniform(10, 0.4), noise.cluster_matrix([[0, 3], [1, 2, 4]], 0.8)])
def test_flip_counts_agree_with_the_matrix(matrix):
    labels = np.arange(len(IDS)) % len(matrix)
    counts = noise.count_pairs(labels, noise.corrupt(IDS, labels, matrix, 0), len(matrix))
    expected, possible = matrix * counts.sum(axis=1, keepdims=True), matrix > 0
    assert not counts[~possible].any()
    assert scipy.stats.chisquare(counts[possible], expected[possible], ddof=len(matrix) - 1).pvalue > 0.001


@pytest.mark.parametrize("classes", [2, 120])
def test_a_fifth_really_change(classes):
    labels = np.arange(len(IDS)) % classes
    assert np.mean(noise.corrupt(IDS, labels, uniform(classes, 0.2), 3) != labels) == pytest.approx(0.2, abs=0.008)


@given(st.integers(0, 2**31 - 1), st.integers(1, 7))
def test_a_label_depends_only_on_the_seed_and_its_id(seed, shards):
    ids, labels = IDS[:300], np.arange(300) % 3
    whole = noise.corrupt(ids, labels, MATRIX, seed)
    for rows in np.array_split(np.random.default_rng(seed).permutation(300), shards):
        np.testing.assert_array_equal(noise.corrupt(ids[rows], labels[rows], MATRIX, seed), whole[rows])
    assert (noise.corrupt(ids, labels, MATRIX, seed + 1) != whole).any()


@given(st.floats(0, 1), st.floats(0, 1))
def test_flips_nest_as_the_rate_grows(one, other):
    labels = np.arange(300) % 5
    low, high = (noise.corrupt(IDS[:300], labels, uniform(5, rate), 0) for rate in sorted((one, other)))
    np.testing.assert_array_equal(high[low != labels], low[low != labels])


@given(st.floats(0.01, 1), st.floats(0.01, 1))
def test_shares_are_stratified_and_nested(one, other):
    labels, draws = np.repeat([0, 1, 3], [200, 50, 3]), uniform_by_key(IDS[:253], 0, "test")
    small, large = (stratified_share(draws, labels, fraction) for fraction in sorted((one, other)))
    assert not (small & ~large).any()
    kept = np.bincount(labels[large])[[0, 1, 3]]
    assert (np.abs(kept - np.maximum(1, np.array([200, 50, 3]) * max(one, other))) <= 0.5 + 1e-9).all()


@given(st.integers(0, 1000), st.integers(2, 12), st.data())
def test_cluster_noise_is_a_valid_matrix_for_any_distances(seed, classes, data):
    distances = np.triu(np.random.default_rng(seed).integers(1, 4, (classes, classes)), 1)
    clusters = noise.ward_clusters(distances + distances.T, data.draw(st.integers(1, classes)))
    assert sorted(index for members in clusters for index in members) == list(range(classes))
    matrix = noise.cluster_matrix(clusters, 0.3)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)
    np.testing.assert_allclose(matrix.diagonal(), 0.7)


def test_pair_noise_goes_to_the_nearest_and_ties_make_a_ring():
    distances = np.array([[0, 1, 1, 3], [1, 0, 1, 3], [1, 1, 0, 2], [3, 3, 2, 0]])
    matrix = noise.pair_matrix(distances, 0.25)
    assert (matrix == 0.25).argmax(axis=1).tolist() == [1, 2, 0, 2]


@pytest.mark.parametrize(
    ("rate", "unfavoured", "cap"), [(0.4, 0, 1), (0.5, 2, 6 / 7), (0.6, 2, 5 / 7), (0.8, 7, 1 / 7)]
)
def test_the_cap_on_accuracy(rate, unfavoured, cap):
    assert noise.accuracy_cap(noise.cluster_matrix([[0, 1], [2, 3, 4, 5, 6]], rate)) == (unfavoured, pytest.approx(cap))


@pytest.mark.parametrize(
    "text",
    [
        "true,cat,dog,fox\ncat,0.8,0.15,0.05\ndog,0,1,0\nfox,0.3,0.1,0.6\n",
        ",fox,cat,dog\ndog,0,0,1\ncat,0.05,0.8,0.15\nfox,0.6,0.3,0.1\n",
        "fox,cat,dog\n0.6,0.3,0.1\n0.05,0.8,0.15\n0,0,1\n",
        "0.8,0.15,0.05\n0,1,0\n0.3,0.1,0.6\n",
        ",0,1,2\n0,80%,15%,5%\n1,0,100%,0\n2,30%,10%,60%\n",
    ],
)
def test_a_matrix_reads_the_same_in_every_form(tmp_path, text):
    decimal_commas = text.replace(",", ";").replace(".", ",").encode()
    for form, content in (as_people_save(text) | {"decimal commas": decimal_commas}).items():
        (tmp_path / "m.csv").write_bytes(content)
        np.testing.assert_allclose(given_matrix(tmp_path / "m.csv"), MATRIX, err_msg=form)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (MATRIX.T, r"Row 1 .*cat.*transposed"),
        (MATRIX + np.array([[0, 0, 0], [-0.1, 0.1, 0], [0, 0, 0]]), r"Row 2 .*dog.*negative"),
        (MATRIX * [[1], [1], [np.nan]], r"Row 3 .*fox.*NaN"),
        (MATRIX * [[1], [0], [1]], r"Row 2 .*dog.*sums to 0"),
        (np.eye(2), "3 (rows|classes)"),
    ],
)
def test_a_bad_matrix_is_refused_naming_the_row(tmp_path, matrix, message):
    np.save(tmp_path / "m.npy", matrix)
    np.savetxt(tmp_path / "m.csv", matrix, delimiter=",")
    for name in ("m.npy", "m.csv"):
        with pytest.raises(UserError, match=message):
            given_matrix(tmp_path / name)


def built_in(name, rate, classes):
    return noise_model(NoiseSettings(noise=name, noise_rate=rate), classes)


def test_symmetric_and_asymmetric_noise_are_the_literatures():
    assert 1 - built_in("symmetric", 0.8, CIFAR10).matrix.diagonal() == pytest.approx(0.72)
    matrix = built_in("asymmetric", 0.4, CIFAR10[::-1]).matrix[::-1, ::-1]
    assert {(CIFAR10[true], CIFAR10[given]) for true, given in np.argwhere(matrix == 0.4)} == {
        ("truck", "automobile"),
        ("bird", "airplane"),
        ("deer", "horse"),
        ("cat", "dog"),
        ("dog", "cat"),
    }
    assert 1 - matrix.diagonal().mean() == pytest.approx(0.2)
    classes = sorted(named_hierarchy("cifar100-superclasses").parents)
    flips = {
        classes[one]: classes[other] for one, other in np.argwhere(built_in("asymmetric", 0.4, classes).matrix == 0.4)
    }
    mammals = ["beaver", "dolphin", "otter", "seal", "whale"]
    assert [flips[name] for name in mammals] == [*mammals[1:], "beaver"] and len(set(flips.values())) == 100


@given(st.floats(0, 1))
def test_instance_noise_draws_its_rates_from_a_truncated_normal(rate):
    quantiles = np.array([0.01, 0.3, 0.5, 0.99])
    expected = scipy.stats.truncnorm.ppf(quantiles, -rate / 0.1, (1 - rate) / 0.1, rate, 0.1)
    np.testing.assert_allclose(flip_rates(quantiles, rate), expected, atol=1e-9)


def test_instance_noise_follows_the_image_and_not_the_order():
    pictures, model = np.random.default_rng(0).integers(256, size=(2, 1, 1, 3)), built_in("instance", 0.4, list("abcd"))
    kinds, labels = np.arange(len(IDS)) % 2, np.ones(len(IDS), int)
    noisy = model.corrupt(IDS, labels, lambda rows: pictures[kinds[rows]], 5)
    weights = np.random.default_rng([5, 1]).standard_normal((3, 4))
    for kind, picture in enumerate(pictures):
        chances = np.insert(0.4 * scipy.special.softmax(np.delete(picture.ravel() / 255 @ weights, 1)), 1, 0.6)
        assert scipy.stats.chisquare(np.bincount(noisy[kinds == kind]), chances * len(IDS) / 2).pvalue > 0.001
    some = model.corrupt(IDS[::-7], labels[::-7], lambda rows: pictures[kinds[::-7][rows]], 5)
    np.testing.assert_array_equal(some, noisy[::-7])
