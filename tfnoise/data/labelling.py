"""Making and describing label sets and hierarchies: the work of `data_prep.labels` and `data_prep.hierarchy`."""

import hashlib
from typing import Any

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Dataset
from tfnoise.data.label_import import DROP, import_labels
from tfnoise.data.label_sets import DROPPED, LabelSet, check_current, load_label_set, open_stored, save_label_set
from tfnoise.labels.hierarchies import built_in_wordnet
from tfnoise.labels.noise import accuracy_cap, corrupt, count_pairs
from tfnoise.labels.noise_models import NoiseModel, noise_model
from tfnoise.labels.wordnet import wordnet_hierarchy
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.data import HierarchySettings, LabelSettings, NoiseSettings, idle_noise_flags
from tfnoise.storage.files import checksum, slug
from tfnoise.storage.tables import write_table


def make_labels(settings: LabelSettings) -> dict[str, Any]:
    """Simulates, imports or opens a label set, writes any export or picture, and describes it."""
    if settings.csv and settings.import_csv and absolute(settings.csv) == absolute(settings.import_csv):
        raise UserError("--csv would overwrite the file given as --import_csv. Choose another name.")
    dataset = open_dataset(settings)
    model = noise_model(settings, dataset.classes) if settings.noise else None
    if model:
        label_set = simulate_labels(dataset, settings, model)
    elif settings.import_csv:
        label_set = import_labels(dataset, absolute(settings.import_csv), settings.column)
        save_label_set(dataset, label_set)
    else:
        label_set = load_label_set(dataset, settings.labels or "")
        try:
            check_current(dataset, label_set)
        except UserError as error:  # people's labels must never be locked in
            say(f"Warning: {error}")
    classes = label_set.about["classes"]
    if settings.csv:
        _export(label_set, settings.csv)
    if settings.png:
        _draw(label_set, model, settings.png)
    unfavoured, cap = accuracy_cap(model.matrix) if model else (None, None)
    return {
        "dataset": dataset.name,
        "labels": label_set.name,
        "images": len(label_set.ids),
        "dropped": int((label_set.labels == DROPPED).sum()),
        "requested_rate": label_set.about["requested_rate"],
        "realised_rate": label_set.realised_rate,
        "clusters": [[classes[index] for index in members] for members in label_set.about["clusters"]],
        "unfavoured_classes": unfavoured,
        "accuracy_cap": cap,
    }


def open_label_set(dataset: Dataset, settings: NoiseSettings) -> LabelSet | None:
    """The label set that the settings name or describe, if any."""
    if settings.noise:
        own = settings.recast(NoiseSettings, **dict.fromkeys(idle_noise_flags(settings.noise)))  # not the target's
        return simulate_labels(dataset, own, noise_model(own, dataset.classes))
    return open_stored(dataset, settings.labels) if settings.labels else None


def simulate_labels(dataset: Dataset, settings: NoiseSettings, model: NoiseModel) -> LabelSet:
    """Noisy labels for the training images, stored under a name that says what made them."""
    train = dataset.train
    rate = settings.noise_rate
    if rate is None:
        rate = float(1 - model.matrix.diagonal()[train.labels].mean())
    name = f"{settings.noise}-{rate:.4g}" + (f"-k{settings.clusters}" if settings.clusters else "")
    given = {
        flag: getattr(settings, flag) for flag in ("noise", "noise_rate", "clusters", "hierarchy", "matrix", "seed")
    }
    files = [
        path for path in (absolute(file) for file in (settings.hierarchy, settings.matrix) if file) if path.is_file()
    ]
    if settings.hierarchy or settings.matrix or float(f"{rate:.4g}") != rate:
        name += f"-{hashlib.sha256(model.matrix.tobytes()).hexdigest()[:6]}"
    about = {
        "classes": dataset.classes,
        "dataset": dataset.fingerprint,
        "inputs": {str(path): checksum(path) for path in files},
        "flags": [f"--{flag}={value}" for flag, value in given.items() if value is not None],
        "requested_rate": rate,
        "clusters": model.clusters,
    }
    noisy = corrupt(train.ids, train.labels, model.matrix, settings.seed)
    label_set = LabelSet(slug(f"{name}-seed{settings.seed}"), train.ids, train.labels, noisy, None, about)
    save_label_set(dataset, label_set)
    return label_set


def _export(label_set: LabelSet, path: str) -> None:
    names = dict(enumerate(label_set.about["classes"])) | {DROPPED: DROP}
    columns = {
        "id": label_set.ids,
        "clean": map(names.get, label_set.clean.tolist()),
        "label": map(names.get, label_set.labels.tolist()),
    }
    if label_set.annotators is not None:
        columns["annotator"] = label_set.annotators
    write_table(absolute(path), list(columns), zip(*columns.values(), strict=True))


def _draw(label_set: LabelSet, model: NoiseModel | None, path: str) -> None:
    from tfnoise.reporting import figures  # Matplotlib is slow to import

    classes, kept = label_set.about["classes"], label_set.labels != DROPPED
    matrix = model.matrix if model else count_pairs(label_set.clean[kept], label_set.labels[kept], len(classes))
    order = [index for members in label_set.about["clusters"] for index in members]
    figures.save(figures.noise_figure(matrix, classes, model.distances if model else None, order), absolute(path))


def make_hierarchy(settings: HierarchySettings) -> dict[str, Any]:
    """Finds each class's WordNet sense and writes the hierarchy above them as an editable file."""
    pairs = [pair.strip().rpartition("=") for pair in settings.senses.split(",")] if settings.senses else []
    if not all(name for name, _, _ in pairs):
        raise UserError("Write --senses as CLASS=SYNSET pairs with commas between, such as crane=crane.n.05.")
    dataset = open_dataset(settings)
    hierarchy = built_in_wordnet(dataset.classes)
    if hierarchy is None or pairs:
        known = (
            {name: sense.synset for name, sense in hierarchy.only(dataset.classes).senses.items()} if hierarchy else {}
        )
        hierarchy = wordnet_hierarchy(dataset.classes, known | {name: sense for name, _, sense in pairs})
    hierarchy = hierarchy.only(dataset.classes)
    path = absolute(settings.csv or f"{dataset.name}-hierarchy.csv")
    for number in range(2, 1000):  # a file under the default name may hold the user's edits
        if settings.csv or not path.exists():
            break
        path = absolute(f"{dataset.name}-hierarchy-{number}.csv")
    hierarchy.write(path)
    return {
        "dataset": dataset.name,
        "csv": str(path),
        "synsets": {name: sense.synset for name, sense in hierarchy.senses.items()},
        "glosses": {name: sense.gloss for name, sense in hierarchy.senses.items()},
    }
