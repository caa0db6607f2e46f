"""Writes a dataset's hierarchy as a file to edit: the work of `data_prep.hierarchy`."""

from typing import Any

from tfnoise.data.catalogue import open_dataset
from tfnoise.labels.hierarchies import built_in_wordnet
from tfnoise.labels.wordnet import wordnet_hierarchy
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import absolute, comma_list
from tfnoise.settings.data import HierarchySettings
from tfnoise.storage.outputs import refuse_inputs


def make_hierarchy(settings: HierarchySettings) -> dict[str, Any]:
    """Finds each class's WordNet sense and writes the hierarchy above them as an editable file."""
    pairs = [pair.strip().rpartition("=") for pair in comma_list(settings.senses)] if settings.senses else []
    if not all(name for name, _, _ in pairs):
        raise UserError("Write --senses as CLASS=SYNSET pairs with commas between, such as crane=crane.n.05.")
    dataset = open_dataset(settings)
    refuse_inputs([absolute(settings.csv)] if settings.csv else [], [dataset.source])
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
        "dataset_flags": dataset.flags,
        "csv": str(path),
        "synsets": {name: sense.synset for name, sense in hierarchy.senses.items()},
        "glosses": {name: sense.gloss for name, sense in hierarchy.senses.items()},
    }
