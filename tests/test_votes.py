"""Several labels for one image: their tables, their consensus, and the rates of those who gave them."""

import csv
import itertools
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import as_people_save, shown, tick, write_classes, write_lines
from hypothesis import given
from hypothesis import strategies as st

from tfnoise import api
from tfnoise.api import LabelSettings, TrainSettings, UserError
from tfnoise.checks.annotators import careless_rate, rate_annotators
from tfnoise.checks.confidence import softmax
from tfnoise.checks.votes import Votes, consensus, majority
from tfnoise.data.people.reviewed import OPEN, Change, Review
from tfnoise.data.selection import select
from tfnoise.labels.noise import cluster_matrix
from tfnoise.probes.audit.annotators import weigh_annotators, write_consensus

WIDE = ["cat/0.png,dog,dog,cat", "cat/1.png,cat,,cat", "dog/0.png,drop,drop,dog", "fox/0.png,,cat,", "fox/1.png,,,"]
CAST = {
    "cat/0.png": {"a1": "dog", "a2": "dog", "a3": "cat"},
    "cat/1.png": {"a1": "cat", "a3": "cat"},
    "dog/0.png": {"a1": "drop", "a2": "drop", "a3": "dog"},
    "fox/0.png": {"a2": "cat"},
}
LONG = [f"{image},{label},{who}" for image, ballot in CAST.items() for who, label in ballot.items()]
CHANGES = {"cat/0.png": "dog", "dog/0.png": None, "fox/0.png": "cat"}
CLUSTERS = np.arange(20).reshape(4, 5).tolist()


def vote(source, *lines, header="id,a1,a2,a3", file="votes.csv", **options):
    tick()
    write_lines(file, header, *lines)
    tick()
    return api.make_labels(LabelSettings(source=source, import_csv=file, **options))


def ballots(source, name="votes"):
    """What the set exports."""
    api.make_labels(LabelSettings(source=source, labels=name, csv="out.csv"))
    found = {}
    for row in csv.DictReader(Path("out.csv").read_text().splitlines()):
        found.setdefault(row["id"], {})[row["annotator"]] = row["label"]
    return found


def changes(source, name="votes"):
    own, voted = shown(source), shown(source, name)
    return {image: voted.get(image) for image in own if voted.get(image) != own[image]}


def swap(one, other):
    one.rename(spare := one.with_suffix(".spare"))
    other.rename(one)
    spare.rename(other)


def test_long_and_wide_tables_give_one_result_and_the_export_gives_it_again(folder):
    wide = vote(folder, *WIDE)
    long = vote(folder, *LONG[::-1], "fox/1.png,,a1", header="task,label,worker", file="long.csv", csv="again.csv")
    again = api.make_labels(LabelSettings(source=folder, import_csv="again.csv"))
    for result in (wide, long, again):
        assert [result[key] for key in ("images", "dropped", "votes", "annotators")] == [4, 1, 9, 3]
        assert ballots(folder, result["labels"]) == CAST and changes(folder, result["labels"]) == CHANGES


def test_votes_read_the_same_as_people_and_programs_save_them(folder):
    forms = as_people_save("\n".join(["id,a1,a2,a3", *WIDE, ""]))
    forms["r"] = b'"","id","a1","a2","a3"\n"1","cat/0.png","dog","dog","cat"\n"2","cat/1.png","cat",NA,"cat"\n'
    forms["r"] += b'"3","dog/0.png","drop","drop","dog"\n"4","fox/0.png",NA,"cat",NA\n'
    forms["pandas"] = b",id,a1,a2,a3,note\n0,cat/0.png,1.0,1.0,0.0,dark\n1,cat/1.png,0,-1,0,\n"
    forms["pandas"] += b"2,dog/0.png,drop,drop,1,\n3,fox/0.png,,0.0,,\n"
    for form, content in forms.items():
        Path(file := f"{form}.csv").write_bytes(content)
        result = api.make_labels(LabelSettings(source=folder, import_csv=file))
        assert result["votes"] == 9 and changes(folder, result["labels"]) == CHANGES, form


def test_column_picks_the_voters_in_either_form_and_clean_never_votes(folder):
    header, lines = "id,clean,aggregate,random1,random2,random3", ["cat/0.png,cat,cat,dog,dog,cat"]
    with pytest.raises(UserError, match=r"as in --column=random1,random2,random3\."):
        vote(folder, *lines, header=header)
    for column in ("clean,Random1, random3", ["random3", "random1"]):
        name = vote(folder, *lines, header=header, column=column)["labels"]
        assert ballots(folder, name) == {"cat/0.png": {"random1": "dog", "random3": "cat"}}
    with pytest.raises(UserError, match="line 2: the clean label is 'fox'"):
        vote(folder, "cat/0.png,fox,cat,cat", header="id,clean,a1,a2")
    wide = vote(folder, *WIDE, column="a2,a3")
    long = vote(folder, *LONG, header="id,label,annotator", file="long.csv", column="a2,a3")
    assert wide["votes"] == 6 and ballots(folder, wide["labels"]) == ballots(folder, long["labels"])
    assert changes(folder, wide["labels"]) == changes(folder, long["labels"])


def test_long_lists_of_voters_that_begin_alike_make_two_sets(folder):
    names = [f"{'annotator' * 5}{number}" for number in range(4)]
    header = ",".join(["id", *names])
    sets = [vote(folder, "cat/0.png,fox,dog,dog,fox", header=header, column=[*names[:2], last]) for last in names[2:]]
    assert [changes(folder, one["labels"]) for one in sets] == [{"cat/0.png": "dog"}, {"cat/0.png": "fox"}]


@pytest.mark.parametrize(
    ("header", "cells", "voters"),
    [
        ("Rater A,Rater B", "dog,fox", 2),
        ("label_1,label_2,comment", "dog,fox,hard to see", 2),
        ("ana,bo,cy", "dog,dog,fox", 3),
        ("first annotator,second annotator", "dog,fox", 2),
        ("a1,a2,a3", "1,0,0", 3),  # not one-hot
        ("ana,bo", "dog,fox", None),
        ("label_v1,label_v2", "dog,fox", None),
        ("top1,top2,top3", "dog,fox,cat", None),
        ("ana,bo,cy,majorityVote", "dog,dog,fox,dog", None),
        ("a1,a2,boss", "dog,fox,dog", None),
        ("ana,bo,seconds", "dog,fox,2", None),
        ("cat,dog,fox", "2,1,0", None),  # counts
    ],
)
def test_columns_vote_unasked_only_if_they_are_surely_annotators(folder, header, cells, voters):
    if voters:
        assert vote(folder, f"cat/0.png,{cells}", header=f"id,{header}")["annotators"] == voters
    else:
        with pytest.raises(UserError, match="Say which with --column"):
            vote(folder, f"cat/0.png,{cells}", header=f"id,{header}")


@pytest.mark.parametrize(
    ("lines", "column", "message"),
    [
        (["id,a1,a2", "cat/0.png,cat,cat", "cat/1.png,cat,cat", "cat/2.png,cat,wolf"], None, "line 4: 'wolf' is not"),
        (["id,a1,a2,a3", "cat/0.png,cat,cat,wolf"], None, "line 2: 'wolf' is not"),
        (["id,a1,a2", "cat/0.png,cat,cat", "cat/0.png,cat,dog"], None, "lines 2 and 3: two labels for cat/0.png by a2"),
        (["id,label", "cat/0.png,cat", "cat/0.png,dog"], None, "two labels.*column called annotator"),
        (["id,decision,annotator", "cat/0.png,cat,a", "cat/0.png,dog,b"], None, "two labels"),
        (["id,a1,a2", "cat/0.png,cat,cat"], "a1,a4", "no column 'a4'"),
        (["id,label,annotator", "cat/0.png,cat,a1"], "a1,a4", "no column or annotator 'a4'"),
        (["id,a1,a2", "cat/0.png,,"], "a1,a2", "no votes"),
    ],
)
def test_mistakes_in_a_table_of_votes(folder, lines, column, message):
    with pytest.raises(UserError, match=message):
        vote(folder, *lines[1:], header=lines[0], column=column)


def test_ties_favour_neither_a_class_nor_the_source_nor_an_order_and_keep_the_image(folder):
    images = [f"cat/{number}.png" for number in range(12)]
    vote(folder, *(f"{image},cat,dog" for image in images), "fox/0.png,drop,fox", header="id,a1,a2")
    vote(folder, *(f"{image},dog,cat" for image in images[::-1]), header="id,a2,a1", file="turned.csv")
    assert changes(folder) == changes(folder, "turned") and 2 <= len(changes(folder)) <= 10


def test_votes_follow_their_pictures_and_classes_and_later_ones_are_added(folder, capsys):
    vote(folder, *LONG, header="id,label,annotator")
    swap(folder / "cat/0.png", folder / "cat/5.png")
    (folder / "cat/1.png").rename("aside.png")
    shown(folder)
    tick()
    write_lines(
        "votes.csv", "id,label,annotator", *LONG[1:], "cat/5.png,fox,a3", "cat/5.png,fox,a4", "cat/5.png,fox,a5"
    )
    assert changes(folder)["cat/5.png"] == "fox" and "votes.csv has changed" in capsys.readouterr().err
    assert changes(folder, "votes@1")["cat/5.png"] == "dog"
    Path("aside.png").rename(folder / "cat/back.png")
    swap(folder / "dog", folder / "fox")
    expected = {
        "cat/5.png": {"a1": "fox", "a2": "fox", "a3": "dog", "a4": "dog", "a5": "dog"},
        "cat/back.png": CAST["cat/1.png"],
        "fox/0.png": {"a1": "drop", "a2": "drop", "a3": "fox"},
        "dog/0.png": {"a2": "cat"},
    }
    assert ballots(folder) == expected
    vote(folder, "cat/back.png,dog,a2", header="id,label,annotator")
    assert ballots(folder) == expected | {"cat/back.png": CAST["cat/1.png"] | {"a2": "dog"}}
    assert ballots(shutil.copytree(folder, "copy/shapes")) == ballots(folder)


def test_a_first_annotators_labels_become_votes_when_others_join(folder):
    first = ["cat/0.png,dog,a1", "cat/1.png,fox,a1"]
    assert vote(folder, *first, header="id,label,annotator")["votes"] == 0
    vote(folder, *first, "cat/0.png,cat,a2", "cat/0.png,cat,a3", header="id,label,annotator")
    assert ballots(folder) == {"cat/0.png": {"a1": "dog", "a2": "cat", "a3": "cat"}, "cat/1.png": {"a1": "fox"}}
    assert changes(folder) == {"cat/1.png": "fox"}


def test_an_identical_file_takes_the_majority_unless_it_has_votes_of_its_own(folder):
    for name in ("twin", "voted"):
        shutil.copy(folder / "cat/0.png", folder / f"cat/{name}.png")
    vote(folder, "cat/voted.png,cat,cat,cat")
    assert vote(folder, "cat/0.png,dog,dog,cat")["votes"] == 6
    assert changes(folder) == {"cat/0.png": "dog", "cat/twin.png": "dog"}


def crowd_of(source, name, wrong_judge=()):
    """With a judge that is sure of the folders' classes, but for some images."""
    selection = select(TrainSettings(source=source, labels=name))
    examples, one_hot = selection.train + selection.test, np.eye(len(selection.dataset.classes))
    seen = np.where(np.isin(examples.ids, wrong_judge), (examples.clean + 1) % len(one_hot), examples.clean)
    probabilities = softmax(8 * one_hot[seen])
    beliefs = softmax(8 * one_hot[seen] + 3 * one_hot[examples.labels])
    return selection, weigh_annotators(selection, probabilities, beliefs), beliefs


def test_an_audit_ranks_the_annotators_and_its_consensus_can_be_imported(folder):
    names = ("cat", "dog", "fox")
    cast = {f"{name}/{i}.png": [name, name, names[i % 3], name] for name in names for i in range(11)}
    cast |= {"cat/0.png": ["", "", "dog", ""], "cat/1.png": ["drop", "drop", "cat", ""], "cat/2.png": ["dog"] * 4}
    vote(folder, *(",".join([image, *row]) for image, row in cast.items()), header="id,=1+1,<b>,cy,di", file="v.csv")
    tick()
    (folder / "cat/2.png").rename(folder / "fox/moved.png")  # a later word than the votes
    selection, crowd, beliefs = crowd_of(folder, "v", wrong_judge=["dog/1.png"])
    worst, *others = crowd.annotators
    assert (worst["annotator"], worst["labels"]) == ("cy", 32) and worst["noise_rate"] == pytest.approx(0.65, abs=0.06)
    assert all(row["noise_rate"] < 0.05 and row["careless_rate"] is None for row in others)
    assert crowd.careless_rate is crowd.careless_share is None
    unvoted = crowd.votes == 0
    assert unvoted.sum() == 4 and np.array_equal(crowd.beliefs[unvoted], beliefs[unvoted])
    write_consensus(Path("consensus.csv"), selection, crowd)
    api.make_labels(LabelSettings(source=folder, import_csv="consensus.csv"))
    assert changes(folder, "v") == {"cat/0.png": "dog", "cat/1.png": None}
    assert changes(folder, "consensus") == {"cat/1.png": None}


def test_a_review_has_the_last_word_and_leaves_other_images_to_the_votes(folder):
    vote(folder, *WIDE)
    dataset = api.open_dataset(folder)
    Review(dataset, "votes").decide([Change(dataset.examples.ids.tolist().index("cat/0.png"), 2, OPEN)], "someone")
    selection, crowd, _ = crowd_of(folder, "reviewed")
    assert set((selection.train + selection.test).ids[crowd.votes > 0]) == {"cat/1.png", "fox/0.png"}
    assert {row["annotator"] for row in crowd.annotators} == {"a1", "a2", "a3"}
    write_consensus(Path("consensus.csv"), selection, crowd)
    api.make_labels(LabelSettings(source=folder, import_csv="consensus.csv"))
    assert changes(folder, "consensus") == {"cat/0.png": "fox", "dog/0.png": None}


def test_single_labels_keep_the_audits_beliefs_and_are_rated_by_annotator(tmp_path):
    source = write_classes(tmp_path / "s", "abcd", 6, (8, 8))
    lines = [
        f"{name}/{i}.png,{'a' if i < 3 else name},{'rash' if i < 3 else 'calm'}" for name in "abcd" for i in range(5)
    ]
    vote(source, *lines, header="id,label,annotator")
    _, crowd, beliefs = crowd_of(source, "votes")
    assert crowd.beliefs is beliefs and crowd.votes is None
    assert [(row["annotator"], row["labels"], round(row["noise_rate"], 1)) for row in crowd.annotators] == [
        ("rash", 12, pytest.approx(0.75, abs=0.051)),
        ("calm", 8, 0),
    ]
    assert crowd_of(source, None)[1].annotators == []


def drawn(random, chances):
    return (chances.cumsum(axis=1)[:, :-1] < random.random((len(chances), 1))).sum(axis=1)


def judged(random, count, sureness):
    """A calibrated judge of 20 classes, which confuses those of a cluster most; and the true classes."""
    centres = random.integers(20, size=count)
    scores = random.normal(size=(count, 20)) + sureness / 2 * (np.arange(20) // 5 == centres[:, None] // 5)
    scores[np.arange(count), centres] += random.uniform(0, 2 * sureness, count)
    return softmax(scores), drawn(random, softmax(scores))


def matrix(guessing, confusion):
    return cluster_matrix([range(20)], guessing) + cluster_matrix(CLUSTERS, confusion) - np.eye(20)


def cast_by(random, truth, matrices, each):
    """`each` different annotators for every image."""
    images = np.repeat(np.arange(len(truth)), each)
    annotators = random.random((len(truth), len(matrices))).argsort(axis=1)[:, :each].ravel()
    return Votes(images, annotators, drawn(random, matrices[annotators, truth[images]]))


def bayes(votes, probabilities, matrices):
    """The beliefs of someone who knows each annotator's matrix."""
    logs = np.log(probabilities)
    np.add.at(logs, votes.images, np.log(matrices[votes.annotators, :, votes.labels] + 1e-12))
    return softmax(logs)


@given(st.integers(0, 1000))
def test_the_majority_is_a_commonest_label_in_any_order(seed):
    random = np.random.default_rng(seed)
    votes = Votes(*np.array(list(itertools.product(range(30), range(4)))).T, random.integers(3, size=120))
    votes = votes.where(random.random(120) < 0.7)
    draws, order = random.random((30, 3))[votes.images, votes.labels], random.permutation(len(votes.labels))
    winners = votes.where(majority(votes, draws, draws < 0))
    assert winners.images.tolist() == sorted(set(votes.images))
    for image, label in zip(winners.images, winners.labels, strict=True):
        counts = Counter(votes.labels[votes.images == image])
        assert counts[label] == max(counts.values())
    assert np.array_equal(votes.labels[order][majority(votes.where(order), draws[order], draws < 0)], winners.labels)


def test_a_tie_goes_to_the_annotator_who_agrees_with_others():
    rows = [(image, who, int(who == 2)) for image in range(5) for who in range(3)] + [(5, 2, 0), (5, 0, 1)]
    votes = Votes(*np.array(rows).T)
    assert votes.labels[majority(votes, 1.0 - votes.labels, np.zeros(17, bool))[-1]] == 1


@pytest.mark.parametrize(("sureness", "annotators", "seed"), list(itertools.product([1, 3], [5, 200], range(2))))
def test_the_consensus_is_nearly_that_of_someone_who_knows_the_annotators(sureness, annotators, seed):
    random = np.random.default_rng(seed)
    probabilities, truth = judged(random, 2000, sureness)
    matrices = np.array([matrix(*random.uniform(0, 0.35, 2)) for _ in range(annotators)])
    matrices[0] = np.roll(matrices[0], 1, axis=1)  # always one key off
    votes = cast_by(random, truth, matrices, 3)
    beliefs = consensus(votes, probabilities).beliefs
    wrong, least = (np.mean(one.argmax(axis=1) != truth) for one in (beliefs, bayes(votes, probabilities, matrices)))
    assert wrong < least + 0.05
    assert 1 - beliefs.max(axis=1).mean() == pytest.approx(wrong, abs=0.035)
    np.testing.assert_allclose(beliefs.sum(axis=1), 1)


def test_people_who_agree_overrule_a_judge_that_is_sure_and_always_wrong():
    random = np.random.default_rng(0)
    truth = random.integers(20, size=500)
    votes = cast_by(random, truth, np.array([matrix(0.1, 0)] * 3), 3)
    beliefs = consensus(votes, np.eye(20)[random.integers(20, size=500)]).beliefs
    assert np.mean(beliefs.argmax(axis=1) == truth) > 0.95


@pytest.mark.parametrize(("sureness", "share", "seed"), list(itertools.product([2, 4], [0, 0.5, 1], range(2))))
def test_the_careless_share_is_recovered_even_by_a_weak_judge(sureness, share, seed):
    random = np.random.default_rng(seed)
    probabilities, truth = judged(random, 6000, sureness)
    matrices = matrix(0.3 * share, 0.3 * (1 - share))[None]
    votes = cast_by(random, truth, matrices, 1)
    found = careless_rate(votes.labels, probabilities, 1.0)
    assert found / 0.3 == pytest.approx(share, abs=0.12)


@pytest.mark.parametrize(("each", "count", "seed"), list(itertools.product([1, 3], [100, 3000], range(2))))
def test_intervals_cover_the_annotators_rates_and_guesses_never_exceed_errors(each, count, seed):
    random = np.random.default_rng(seed)
    probabilities, truth = judged(random, count, 4)
    guessing, confusion = random.uniform(0, 0.3, (2, 40))
    matrices = np.array(list(map(matrix, guessing, confusion, strict=True)))
    votes = cast_by(random, truth, matrices, each)
    voters, numbers = np.unique(votes.annotators, return_inverse=True)
    pooled = bayes(votes, probabilities, np.array([matrices.mean(axis=0)] * 40))
    votes = votes._replace(annotators=numbers)
    noise, careless = rate_annotators(
        votes, probabilities, *(consensus(votes, probabilities) if each > 1 else [pooled])
    )
    for rates, true in ((noise, guessing + confusion), (careless, guessing)):
        low, high = rates.intervals.T
        assert np.mean((low <= true[voters]) & (true[voters] <= high)) > 0.8
        assert np.all((low >= 0) & (low <= rates.estimates) & (rates.estimates <= high) & (high <= 1))
    assert np.all(careless.estimates <= noise.estimates)
    if count > 100:
        assert np.abs(noise.estimates - guessing - confusion).mean() < 0.06
