import itertools
from pathlib import Path

import mini_wordnet
import numpy as np
import pytest
from helpers import CIFAR10, as_people_save, write_classes
from hypothesis import given
from hypothesis import strategies as st
from mini_wordnet import IDS

from tfnoise import api
from tfnoise.api import HierarchySettings, LabelSettings, SubsetSettings, UserError
from tfnoise.data import subsets
from tfnoise.labels import noise
from tfnoise.labels.hierarchies import Hierarchy, built_in_wordnet, imagenet_names, named_hierarchy, read_hierarchy
from tfnoise.labels.noise_models import noise_model
from tfnoise.labels.wordnet import choose_senses, load_wordnet
from tfnoise.settings.data import NoiseSettings

CIFAR100 = list(named_hierarchy("cifar100-superclasses").parents)


@pytest.fixture(autouse=True)
def no_wordnet(tmp_path, monkeypatch):
    monkeypatch.setattr("nltk.data.path", [str(tmp_path / "nltk")])
    monkeypatch.setenv("NLTK_DATA", str(tmp_path / "nltk"))
    load_wordnet.cache_clear()
    yield
    load_wordnet.cache_clear()


@pytest.fixture
def wordnet(tmp_path):
    mini_wordnet.write(tmp_path / "nltk")


def test_the_imagenet_figures():
    classes = list(imagenet_names())
    distances = built_in_wordnet(classes).distances(classes)
    at = {name: index for index, name in enumerate(imagenet_names().values())}
    assert (len(at), distances.max(), distances.sum(dtype=int)) == (1000, 17, 7_516_302)
    assert distances[at["tench"], at["goldfish"]] == 1
    assert distances[at["English foxhound"], [at["Irish wolfhound"], at["jellyfish"]]].tolist() == [2, 6]
    assert noise.default_cluster_count(distances) == 50
    for count, expected in ((50, (2, 18.5, 60)), (10, (55, 106, 159))):
        sizes = [len(members) for members in noise.ward_clusters(distances, count)]
        assert (min(sizes), np.median(sizes), max(sizes)) == expected


def test_cifar100_has_the_pictured_senses():
    senses = built_in_wordnet(CIFAR100).senses
    glosses = {
        "tiger": "feline",
        "seal": "marine mammals",
        "ray": "fishes",
        "mouse": "rodents",
        "plain": "land",
        "tank": "military",
    }
    for name, word in glosses.items():
        assert word in senses[name].gloss


def test_built_in_sets_need_no_wordnet():
    clusters = noise_model(NoiseSettings(noise="wordnet", noise_rate=0.4), CIFAR10).clusters
    assert [CIFAR10[index] for index in clusters[0]] == [
        "airplane",
        "automobile",
        "ship",
        "truck",
    ]
    assert len(api.make_hierarchy(HierarchySettings())["synsets"]) == 10
    model = noise_model(NoiseSettings(noise="hierarchy", hierarchy="cifar100-superclasses", noise_rate=0.4), CIFAR100)
    assert [len(members) for members in model.clusters] == [5] * 20


def test_without_wordnet_one_message_gives_the_remedy(folder):
    with pytest.raises(UserError, match=r"nltk\.downloader wordnet"):
        api.make_labels(LabelSettings(source=folder, noise="wordnet", noise_rate=0.2))
    assert api.make_labels(LabelSettings(source=folder, noise="uniform", noise_rate=0.2))["requested_rate"] == 0.2


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["mouse", "rat", "Lions", "tiger"], {"mouse": "a mouse", "tiger": "a tiger"}),
        (["mouse", "keyboard", "flat_monitor"], {"mouse": "a pointer", "flat_monitor": "a monitor"}),
        ([IDS["fierce person"], f"{IDS['rat']}-Rat"], {IDS["fierce person"]: "a fierce person"}),
    ],
)
def test_senses_fit_the_other_classes(wordnet, classes, expected):
    chosen = choose_senses(classes, {})
    assert {name: chosen[name].definition() for name in expected} == expected


def test_unknown_names_are_listed_with_the_remedy(wordnet):
    with pytest.raises(UserError, match=r"no noun for these classes: zzyzx, qq.*--senses"):
        choose_senses(["zzyzx", "rat", "qq"], {})


def test_the_written_file_gives_the_same_noise_and_can_be_edited(wordnet, tmp_path):
    source = write_classes(tmp_path / "zoo", ["lion", "mouse", "rat", "tiger"], 3)
    written = Path(api.make_hierarchy(HierarchySettings(source=source))["csv"])

    def clusters(**settings):
        return api.make_labels(LabelSettings(source=source, noise_rate=0.3, **settings))["clusters"]

    assert (
        clusters(noise="wordnet")
        == clusters(noise="hierarchy", hierarchy=written)
        == [["lion", "tiger"], ["mouse", "rat"]]
    )
    edited = written.read_text().replace("tiger,feline", "tiger,rodent").replace("rat,rodent", "rat,feline")
    written.write_text(edited)
    assert clusters(noise="hierarchy", hierarchy=written) == [["lion", "rat"], ["mouse", "tiger"]]
    again = api.make_hierarchy(HierarchySettings(source=source, senses="mouse=mouse.n.02"))
    assert again["glosses"]["mouse"] == "a pointer" and written.read_text() == edited


@given(st.integers(0, 10_000))
def test_distances_equal_the_definition_on_random_graphs(seed):
    random = np.random.default_rng(seed)
    parents = {str(node): [str(up) for up in set(random.integers(0, node, 2))] for node in range(1, 14)}
    classes = [str(node) for node in random.permutation(14)[:6]]

    def climbs(node, hops=0):
        return [(node, hops), *(found for up in parents.get(node, []) for found in climbs(up, hops + 1))]

    distances = Hierarchy(parents).distances(classes)
    for (row, one), (column, other) in itertools.product(enumerate(classes), repeat=2):
        assert distances[row, column] == min(
            max(a, b) for top, a in climbs(one) for peak, b in climbs(other) if top == peak
        )


def test_a_taxonomy_reads_the_same_in_every_form(tmp_path):
    for form, content in as_people_save("child,parent\nCat,pet\ndog,Pet\nfox,wild\n").items():
        (tmp_path / "h.csv").write_bytes(content)
        assert read_hierarchy(tmp_path / "h.csv").distances(["cat", "dog", "fox"]).tolist() == [
            [0, 1, 2],
            [1, 0, 2],
            [2, 2, 0],
        ], form


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("cat,a\na,b\nb,a\n", "cycle"),
        ("cat,pet\n", "lacks these classes: dog"),
        ("cat,entity.n.01\ndog,canine.n.02\n", "no parent for canine"),
    ],
)
def test_taxonomy_mistakes(tmp_path, rows, message):
    (tmp_path / "h.csv").write_text(f"child,parent\n{rows}")
    with pytest.raises(UserError, match=message):
        read_hierarchy(tmp_path / "h.csv").distances(["cat", "dog"])


def test_imagenet100_follows_the_appendix(wordnet, tmp_path, monkeypatch):
    for name, value in (("_MORE_IMAGES_THAN", 4), ("_CANDIDATES", 5), ("_CLASSES", 3), ("_TEST_IMAGES", 2)):
        monkeypatch.setattr(subsets, name, value)
    leaves = [IDS[f"gadget{letter}"] for letter in "abcdef"]
    source = write_classes(tmp_path / "10k", [*leaves, IDS["sumo"], IDS["animal"], "n01440764"], 5)
    write_classes(source, [IDS["lion"]], 4)

    def subset(name, **settings):
        return api.bake_subset(SubsetSettings(source=source, subset="imagenet100", dataset=name, **settings))

    drawn = [subset(f"seed{seed}", seed=seed) for seed in range(4)]
    assert all(set(one["classes"]) < set(leaves) and one["splits"] == {"train": 9, "test": 6} for one in drawn)
    assert len({tuple(one["classes"]) for one in drawn}) > 1
    (tmp_path / "out.txt").write_text(f"# too abstract\n{drawn[0]['classes'][0]} playpen\n")
    assert set(drawn[0]["classes"]) - set(subset("fewer", exclude="out.txt")["classes"]) == {drawn[0]["classes"][0]}
    assert api.open_dataset(api.DataSettings(dataset="seed1")).classes == drawn[1]["classes"]


def test_wikiart_merges_to_twenty_styles(tmp_path):
    styles = """Abstract_Expressionism Action_painting Analytical_Cubism Art_Nouveau_Modern Baroque Color_Field_Painting
    Contemporary_Realism Cubism Early_Renaissance Expressionism Fauvism High_Renaissance Impressionism
    Mannerism_Late_Renaissance Minimalism Naive_Art_Primitivism New_Realism Northern_Renaissance Pointillism Pop_Art
    Post_Impressionism Realism Rococo Romanticism Symbolism Synthetic_Cubism Ukiyo_e""".split()
    result = api.bake_subset(SubsetSettings(source=write_classes(tmp_path / "art", styles, 30), subset="wikiart"))
    dataset = api.open_dataset(api.DataSettings(dataset=result["dataset"]))
    counts = dict(zip(dataset.classes, np.bincount([*dataset.train.labels, *dataset.test.labels]), strict=True))
    merged = {"Cubism": 90, "Realism": 90, "Post-Impressionism": 60, "Abstract-Expressionism": 60}
    assert len(counts) == 20 and counts == dict.fromkeys(counts, 30) | merged
    assert len(dataset.test) / 780 == pytest.approx(0.055, abs=0.025)
