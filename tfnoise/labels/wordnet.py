"""WordNet through NLTK: which sense a class name means, and that sense's ancestors."""

import functools
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfnoise.labels.hierarchies import WNID, Hierarchy, Sense
from tfnoise.labels.names import ClassIndex
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.start_up import lean_loading

Synset = Any  # NLTK has no type annotations

# How likely a sense is to be pictured, by WordNet's own division of its nouns. Tuned on ImageNet's class names.
_PRIOR = {
    "noun.animal": 0.1,
    "noun.artifact": 0.0,
    "noun.plant": 0.0,
    "noun.food": 0.1,
    "noun.object": 0.0,
    "noun.Tops": -0.1,
    "noun.body": -0.2,
    "noun.phenomenon": -0.2,
    "noun.person": -0.25,
    "noun.substance": -0.25,
    "noun.location": -0.3,
}
_PRIOR_OTHERWISE, _PRIOR_FOR_A_NAMED_THING, _PRIOR_PER_LOG_RANK = -0.5, -0.5, -0.06
_NEIGHBOURS, _ROUNDS = 3, 3


@functools.cache
@lean_loading()
def load_wordnet() -> Any:
    from nltk.corpus import LazyCorpusLoader, WordNetCorpusReader  # slow, and the built-in hierarchies do without

    class EnglishReader(WordNetCorpusReader):
        def map_wn(self, version: str = "") -> None:
            """NLTK's map to the senses of other languages takes half of the loading time."""

    wordnet = LazyCorpusLoader("wordnet", EnglishReader, None)
    try:
        with warnings.catch_warnings(action="ignore"):  # that there are no other languages
            version = wordnet.get_version()
    except LookupError as error:
        raise UserError(
            "These classes need WordNet, which is not installed. Run: python -m nltk.downloader wordnet\n"
            "Or give your own child,parent file with --noise=hierarchy --hierarchy=FILE; --noise=uniform needs neither."
        ) from error
    if version != "3.0":
        raise UserError(
            f"ImageNet's ids need WordNet 3.0, but NLTK found {version}. Run: python -m nltk.downloader wordnet"
        )
    return wordnet


def parents(synset: Synset) -> list[Synset]:
    return sorted(synset.hypernyms() + synset.instance_hypernyms(), key=lambda parent: parent.name())


def with_ancestors(synset: Synset) -> set[Synset]:
    return {synset}.union(*map(with_ancestors, parents(synset)))


def synset_of_id(wordnet: Any, wnid: str) -> Synset:
    with warnings.catch_warnings(action="ignore"):
        synset = wordnet.synset_from_pos_and_offset("n", int(wnid[1:9]))
    if synset is None:
        raise UserError(f"{wnid} is not the id of a noun in WordNet 3.0. Check the class's name.")
    return synset


def wordnet_hierarchy(classes: Sequence[str], chosen: Mapping[str, str] | None = None) -> Hierarchy:
    """`chosen` fixes the senses of some classes, by synset name or WordNet id."""
    synsets = choose_senses(classes, chosen or {})
    # A class takes its synset's place in the graph, so that it adds no hop.
    names = {synset: name for name, synset in reversed(synsets.items())}
    above = set().union(*(with_ancestors(parent) for synset in synsets.values() for parent in parents(synset)))
    nodes = synsets | {synset.name(): synset for synset in sorted(above - names.keys(), key=lambda one: one.name())}
    return Hierarchy(
        {node: [names.get(parent, parent.name()) for parent in parents(synset)] for node, synset in nodes.items()},
        {
            name: Sense(synset.name(), synset.lemma_names()[0].replace("_", " "), synset.definition())
            for name, synset in synsets.items()
        },
    )


def choose_senses(classes: Sequence[str], chosen: Mapping[str, str]) -> dict[str, Synset]:
    """For each class, the sense that is likely in a picture and lies close to the other classes' senses."""
    wordnet, index = load_wordnet(), ClassIndex(classes)
    options = [candidate_senses(wordnet, name) for name in classes]
    for name, sense in chosen.items():
        place = index.find(name)
        if place is None:
            raise UserError(f"--senses names {name!r}, which is not a class. The classes are {listed(classes)}.")
        options[place] = [_named_synset(wordnet, sense)]
    if unknown := [name for name, senses in zip(classes, options, strict=True) if not senses]:
        raise UserError(
            f"WordNet has no noun for these classes: {listed(unknown, 20)}. Choose senses for them with "
            f"`tfnoise hierarchy --senses={unknown[0]}=dog.n.01`, or write a child,parent file, and use that file "
            "with --noise=hierarchy --hierarchy=FILE."
        )
    lineages = {synset: with_ancestors(synset) for senses in options for synset in senses}
    priors = [np.array([_prior(synset, rank) for rank, synset in enumerate(senses)]) for senses in options]
    # At first each class may still mean any of its senses; an early guess would draw the others after it.
    open_senses = list(options)

    def fit(synset: Synset, place: int) -> float:
        """The mean share of ancestors in common with the nearest few other classes."""
        mine = lineages[synset]
        shares = sorted(
            max(2 * len(mine & lineages[one]) / (len(mine) + len(lineages[one])) * (one != synset) for one in senses)
            for other, senses in enumerate(open_senses)
            if other != place
        )
        return float(np.mean(shares[-_NEIGHBOURS:] or [0]))

    for _ in range(_ROUNDS):
        for place, senses in enumerate(options):
            if len(senses) > 1:
                open_senses[place] = [senses[(priors[place] + [fit(synset, place) for synset in senses]).argmax()]]
    return {name: senses[0] for name, senses in zip(classes, open_senses, strict=True)}


def candidate_senses(wordnet: Any, name: str) -> list[Synset]:
    """The nouns that a class name may mean, commonest first. An unknown compound stands for its parts."""
    if wnid := WNID.match(name):
        return [synset_of_id(wordnet, wnid.group())]
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.split(r"[,/(]", name)[0]).lower()
    words = re.findall(r"[^\W\d_]+(?:'s)?", spaced)
    for start in range(len(words)):
        for form in ("_".join(words[start:]), "-".join(words[start:]), "".join(words[start:])):
            if senses := wordnet.synsets(form, "n"):
                # `maple tree` is the maple that is a tree, rather than any tree.
                kinds = [
                    kind
                    for kind in wordnet.synsets("_".join(words[:start]), "n")
                    if not with_ancestors(kind).isdisjoint(senses)
                ]
                return list(dict.fromkeys(kinds or senses))
    return []


def _prior(synset: Synset, rank: int) -> float:
    kind = _PRIOR_FOR_A_NAMED_THING if synset.instance_hypernyms() else _PRIOR.get(synset.lexname(), _PRIOR_OTHERWISE)
    return kind + _PRIOR_PER_LOG_RANK * np.log1p(rank)


def _named_synset(wordnet: Any, sense: str) -> Synset:
    from nltk.corpus.reader.wordnet import WordNetError

    try:
        return synset_of_id(wordnet, sense) if WNID.fullmatch(sense) else wordnet.synset(sense)
    except (WordNetError, ValueError, KeyError) as error:
        senses = "".join(f"\n  {one.name()}: {one.definition()}" for one in wordnet.synsets(sense.split(".")[0], "n"))
        raise UserError(f"{sense!r} is not a WordNet synset. Write one like dog.n.01 or n02084071.{senses}") from error
