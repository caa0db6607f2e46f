"""How often the automatic choice of WordNet senses is right, beside the first sense. Needs WordNet."""

import numpy as np
from timing import print_table

from tfnoise.labels.hierarchies import named_hierarchy
from tfnoise.labels.wordnet import choose_senses, load_wordnet


def score(truth: dict[str, str]) -> tuple[int, int]:
    """The number of names that the automatic choice, and the first sense, get right."""
    chosen, wordnet = choose_senses(list(truth), {}), load_wordnet()
    firsts = {name: wordnet.synsets(name.replace(" ", "_"), "n")[:1] for name in truth}
    return (
        sum(chosen[name].name() == synset for name, synset in truth.items()),
        sum(first.name() == synset for name, synset in truth.items() for first in firsts[name]),
    )


def imagenet_samples(size: int, count: int) -> list[dict[str, str]]:
    senses, random = list(named_hierarchy("imagenet1k").senses.values()), np.random.default_rng(0)
    return [
        {senses[row].name: senses[row].synset for row in random.permutation(len(senses))[:size]} for _ in range(count)
    ]


if __name__ == "__main__":
    sets = {
        "CIFAR-100": [{name: sense.synset for name, sense in named_hierarchy("cifar100").senses.items()}],
        "20 samples of 100 ImageNet names": imagenet_samples(100, 20),
    }
    rows = [
        (name, sum(map(len, truths)), *np.sum([score(truth) for truth in truths], axis=0))
        for name, truths in sets.items()
    ]
    print_table(["Names", "Count", "Automatic", "First sense"], rows)
