import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opinions import CLUSTERS, judged, noisy

from tfnoise import api
from tfnoise.api import UserError
from tfnoise.checks import judge, neighbours
from tfnoise.checks.confidence import softmax
from tfnoise.checks.estimation import doubts, estimate_noise
from tfnoise.checks.reranking import rerank


def blobs(counts, gap, seed=0, width=32):
    """Gaussian classes, whose centres are `gap` deviations apart."""
    truth = np.repeat(np.arange(len(counts)), counts)
    return np.random.default_rng(seed).normal(size=(len(truth), width)) + gap / 2**0.5 * np.eye(width)[truth], truth


def moved(truth, count, seed=0):
    random, labels = np.random.default_rng(seed), truth.copy()
    rows = random.permutation(len(truth))[:count]
    labels[rows] = (truth[rows] + random.integers(1, truth.max() + 1, count)) % (truth.max() + 1)
    return labels


@settings(max_examples=4)
@given(st.sampled_from([0.1, 0.2, 0.3]), st.booleans(), st.integers(0, 100))
def test_the_rate_is_recovered_from_probabilities(rate, guesses, seed):
    scores, truth = judged(3000, seed)
    labels = noisy(truth, [range(20)] if guesses else CLUSTERS, rate)
    found, is_wrong = api.find_issues(labels, probabilities=softmax(scores)), labels != truth
    assert found.noise_rate == pytest.approx(is_wrong.mean(), abs=0.04)
    assert found.noise_rate_interval[0] <= is_wrong.mean() <= found.noise_rate_interval[1]
    assert is_wrong[found.flagged].mean() > 0.6 and (found.suggested == truth)[found.flagged].mean() > 0.5
    np.testing.assert_allclose(found.matrix.sum(axis=1), 1, atol=1e-5)


def test_a_hard_image_is_not_a_wrong_label_and_clean_test_labels_stay_unflagged():
    scores, truth = judged(5000, 0)
    assert np.mean(scores.argmax(axis=1) != truth) > 0.25
    assert api.find_issues(truth, probabilities=softmax(scores)).flagged.mean() < 0.01
    labels = np.concatenate([noisy(truth[:3000], [range(20)], 0.4), truth[3000:]])
    found = estimate_noise(scores, labels, 3000, 20)
    assert found.rate == pytest.approx(0.4, abs=0.04) and np.mean(doubts(found.beliefs, labels)[3000:] > 0.5) < 0.01


@settings(max_examples=8)
@given(st.sampled_from([2, 10]), st.sampled_from([0, 5, 40, 110]), st.integers(0, 100))
def test_where_classes_are_far_apart_every_wrong_label_is_found(classes, wrong, seed):
    features, truth = blobs([400 // classes] * classes, 14, seed)
    found = api.find_issues(moved(truth, wrong, seed), features=features)
    assert np.array_equal(found.suggested, truth) and found.noise_rate == pytest.approx(wrong / 400, abs=0.01)


@pytest.mark.parametrize(("counts", "gap"), [([10] * 10, 5), ([15, 300], 3.5), ([100] * 3, 0), ([100] * 5, 2.5)])
def test_clean_labels_are_left_alone_however_few_unequal_or_hard(counts, gap):
    found = [
        api.find_issues(truth, features=values) for values, truth in (blobs(counts, gap, seed) for seed in range(5))
    ]
    assert np.mean([one.flagged.mean() for one in found]) < 0.02
    assert sum(one.noise_rate_interval[0] > 0 for one in found) <= 1


def test_the_interval_is_wide_for_a_weak_judge_and_narrow_for_a_strong_one():
    for gap, is_narrow in ((2, False), (8, True)):
        features, truth = blobs([200] * 5, gap)
        low, high = api.find_issues(moved(truth, 200), features=features).noise_rate_interval
        assert low <= 0.2 <= high and (high - low < 0.06 if is_narrow else high - low > 0.15)


def test_the_interval_stays_narrow_when_every_mistake_goes_to_the_next_class():
    features, truth = blobs([100] * 10, 6)
    labels = np.where(np.arange(1000) % 10 < 3, (truth + 1) % 10, truth)
    low, high = api.find_issues(labels, features=features).noise_rate_interval
    assert low <= 0.3 <= high < low + 0.06


@pytest.mark.parametrize(("each", "gap"), [(30, 5), (60, 4)])
def test_mistakes_to_the_next_of_many_classes_are_found_though_the_judge_has_learnt_them(each, gap):
    features, truth = blobs([each] * 30, gap)
    labels = np.where(np.arange(len(truth)) % 20 < 7, (truth + 1) % 30, truth)
    found = api.find_issues(labels, features=features)
    assert found.noise_rate == pytest.approx(0.35, abs=0.06) and (labels != truth)[found.flagged].mean() > 0.8


def test_the_matrix_has_true_classes_as_rows():
    scores, truth = judged(6000, 1, classes=5)
    labels = np.where((truth == 1) & (np.arange(6000) % 5 < 2), 3, truth)
    matrix = api.find_issues(labels, probabilities=softmax(scores)).matrix
    assert matrix[1, 3] > 0.25 and matrix[3, 1] < 0.05


@pytest.mark.parametrize("each", [60, 500])
def test_two_names_for_one_class_are_a_confused_pair_and_a_tiny_class_is_not_judged(each):
    features, truth = blobs([2 * each, 100, 100, 2], 9)
    names = np.array(["sofa", "bed", "lamp", "rug"], object)[truth]
    names[:each] = "couch"
    found = api.find_issues(names.tolist(), features=features)
    assert [pair[:2] for pair in found.confused_pairs] == [("couch", "sofa")]
    assert found.unjudged_classes.tolist() == ["rug"] and not found.flagged.any()


def test_a_copy_does_not_vouch_for_a_wrong_label():
    features, truth = blobs([30] * 3, 9)
    rows = np.append(np.arange(90), [0] * 15)
    found = api.find_issues(np.where(rows == 0, 1, truth[rows]), features=features[rows])
    assert np.array_equal(found.suggested, truth[rows])


def test_many_rows_take_the_approximate_paths_to_the_same_answer(monkeypatch):
    features, truth = blobs([400] * 6 + [20], 10)
    unit = neighbours.unit_length(features)
    products = unit @ unit.T - 2 * np.eye(len(unit))
    exact = neighbours.nearest(unit)
    np.testing.assert_allclose(exact.similarity, -np.sort(-products)[:, :20], atol=1e-5)
    for module, name, value in (
        (neighbours, "_MOST_EXACT", 100),
        (neighbours, "_CELL", 100),
        (judge, "_MOST_FITTED", 500),
    ):
        monkeypatch.setattr(module, name, value)
    assert np.mean(neighbours.nearest(unit).rows == exact.rows) > 0.95
    monkeypatch.setattr("tfnoise.checks.embedding._MOST_ANCHORS", 100)
    assert np.mean(api.find_issues(moved(truth, 100), features=features).suggested == truth) > 0.999


def test_decisions_teach_the_ranking_which_of_the_judges_doubts_are_idle():
    labels, suggested, score = np.repeat([0, 2], 50), np.repeat([1, 3], 50), np.full(100, 0.6)
    checked = np.r_[:20, 50:70]
    again = rerank(labels, score, suggested, None, checked, np.repeat([0, 3], 20))
    assert not again[checked].any() and again[20:50].max() < 0.4 and again[70:].min() > 0.6


@pytest.mark.parametrize(
    ("labels", "given", "message"),
    [
        ([0, 1], {}, "either"),
        ([0, 1, 1], {"features": np.eye(2)}, "each of the 2 rows"),
        ([0, np.nan], {"features": np.eye(2)}, "Row 1 has no label"),
        (["a", None], {"features": np.eye(2)}, "Row 1 has no label"),
        ([0, 1], {"features": [[0, 1], [np.inf, 0]]}, "Row 1 of features"),
        ([0, 1], {"features": np.zeros((2, 4, 4))}, "shape"),
        ([0, 1], {"probabilities": [[3, -2], [1, 4]]}, "softmax"),
        (["a", "b"], {"probabilities": np.eye(3)[:2]}, "column numbers"),
    ],
)
def test_bad_arrays_are_refused(labels, given, message):
    with pytest.raises(UserError, match=message):
        api.find_issues(labels, **given)


@pytest.mark.parametrize("features", [np.zeros((12, 3)), np.arange(12)[:, None], np.eye(12)])
@pytest.mark.parametrize("labels", [[0] * 12, [0, 1] * 6, range(12)])
def test_features_that_say_nothing_flag_nothing(labels, features):
    found = api.find_issues(labels, features=features)
    assert np.isfinite(found.score).all() and not found.flagged.any()


def test_it_loads_no_tensorflow():
    code = "import sys, numpy; from tfnoise import api; api.find_issues([0, 1] * 9, features=numpy.eye(18))"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'tensorflow' not in sys.modules"], check=True)


def test_the_interval_reaches_zero_where_the_flags_may_be_the_judges_own_mistakes():
    """The labels are clean, but on one image in seven the judge is five times too sure."""
    (scores, _), random = judged(3000, 0), np.random.default_rng(0)
    chances = softmax(scores * np.where(random.random((3000, 1)) < 0.15, 0.6, 3))
    truth = (chances.cumsum(axis=1) < random.random((3000, 1))).sum(axis=1)
    assert api.find_issues(truth, probabilities=softmax(scores)).noise_rate_interval[0] == 0


def test_the_interval_reaches_past_the_disagreements_where_people_err_as_the_judge_does():
    """People see what the judge sees, and a little noise, so most of their mistakes are its own too."""
    (scores, truth), random = judged(3000, 0), np.random.default_rng(0)
    labels = (scores + random.gumbel(size=scores.shape) * 0.6 + 0.5 * np.eye(20)[truth]).argmax(axis=1)
    found = api.find_issues(labels, probabilities=softmax(scores))
    assert np.mean(labels != scores.argmax(axis=1)) + 0.02 < min(found.noise_rate_interval[1], np.mean(labels != truth))
