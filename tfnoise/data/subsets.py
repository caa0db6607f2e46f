"""The two transfer datasets of the label noise paper: ImageNet-100 (Appendix A) and WikiArt (Appendix B)."""

import dataclasses
import re
from collections import Counter
from pathlib import Path

import numpy as np

from tfnoise.data.sources import Located, located
from tfnoise.data.sources.entries import Entry, Source, listed_source
from tfnoise.data.sources.folders import read_class_folders
from tfnoise.labels.draws import uniform_by_key
from tfnoise.labels.hierarchies import WNID, imagenet_names
from tfnoise.labels.wordnet import load_wordnet, synset_of_id, with_ancestors
from tfnoise.runtime.errors import UserError, listed
from tfnoise.settings.base import absolute
from tfnoise.settings.data import SubsetSettings
from tfnoise.storage.files import fingerprint
from tfnoise.storage.tables import read_text

# A subset's location, `subset:KIND|SEED|EXCLUDED|FOLDER`, says all that is needed to bake it again.
SUBSET_MARK = "subset:"

_MORE_IMAGES_THAN, _CANDIDATES, _CLASSES, _TEST_IMAGES = 1200, 150, 100, 50

_WIKIART_DAMAGED = (  # in the published archive
    "rembrandt_woman-standing-with-raised-hands.jpg",
    "vincent-van-gogh_l-arlesienne-portrait-of-madame-ginoux-1890.jpg",
)
WIKIART_STYLES = {
    "Abstract-Expressionism": ("Abstract Expressionism", "Action Painting"),
    "Art Nouveau": ("Art Nouveau", "Art Nouveau Modern"),
    "Baroque": ("Baroque",),
    "Color field painting": ("Color Field Painting",),
    "Cubism": ("Cubism", "Analytical Cubism", "Synthetic Cubism"),
    "Early Renaissance": ("Early Renaissance",),
    "Expressionism": ("Expressionism",),
    "Fauvism": ("Fauvism",),
    "High Renaissance": ("High Renaissance",),
    "Impressionism": ("Impressionism",),
    "Mannerism and Late Renaissance": ("Mannerism Late Renaissance", "Mannerism and Late Renaissance"),
    "Minimalism": ("Minimalism",),
    "Naïve art-Primitivism": ("Naive Art Primitivism", "Naïve Art Primitivism"),
    "Northern Renaissance": ("Northern Renaissance",),
    "Pop-art": ("Pop Art",),
    "Post-Impressionism": ("Post Impressionism", "Pointillism"),
    "Realism": ("Realism", "Contemporary Realism", "New Realism"),
    "Rococo": ("Rococo",),
    "Romanticism": ("Romanticism",),
    "Ukiyo-e": ("Ukiyo e",),
}


def subset_location(settings: SubsetSettings) -> str:
    excluded = []
    if settings.exclude:
        for line in filter(
            None, (line.partition("#")[0].strip() for line in read_text(absolute(settings.exclude)).splitlines())
        ):
            if not (wnid := WNID.match(line.lower())):
                raise UserError(f"{settings.exclude}: {line!r} does not start with a WordNet id such as n03964744.")
            excluded.append(wnid.group())
    seed = settings.seed if settings.subset == "imagenet100" else ""
    return f"{SUBSET_MARK}{settings.subset}|{seed}|{','.join(sorted(excluded))}|{absolute(settings.source or '')}"


def locate_subset(location: str) -> Located:
    kind, seed, excluded, folder = location.removeprefix(SUBSET_MARK).split("|", 3)
    whole = read_class_folders(Path(folder))
    subset = _wikiart(whole) if kind == "wikiart" else _imagenet100(whole, int(seed), set(excluded.split(",")))
    origin = located(Path(folder), subset)
    return dataclasses.replace(origin, location=location, stamp=fingerprint(origin.stamp, seed))


def _imagenet100(whole: Source, seed: int, excluded: set[str]) -> Source:
    """Leaving a class out changes no other choice: the next of the 150 candidates takes its place."""
    if strangers := [name for name in whole.classes if not WNID.fullmatch(name)]:
        raise UserError(f"imagenet100 needs folders named by WordNet id, but the source has {listed(strangers)}.")
    wordnet, in_1k = load_wordnet(), imagenet_names()
    counts = Counter(whole.classes[entry.label] for entry in whole.entries)

    def qualifies(wnid: str) -> bool:
        synset = synset_of_id(wordnet, wnid)
        is_abstract = wordnet.synset("psychological_feature.n.01") in with_ancestors(synset)
        return not synset.hyponyms() and not is_abstract

    pool = [
        wnid for wnid in whole.classes if counts[wnid] > _MORE_IMAGES_THAN and wnid not in in_1k and qualifies(wnid)
    ]
    candidates = [pool[row] for row in np.argsort(uniform_by_key(pool, seed, "imagenet100"))[:_CANDIDATES]]
    classes = sorted([wnid for wnid in candidates if wnid not in excluded][:_CLASSES])
    if len(classes) < _CLASSES:
        raise UserError(
            f"Only {len(classes)} classes qualify, of the {_CLASSES} needed. A class needs over {_MORE_IMAGES_THAN} "
            "images, and must be a WordNet leaf outside ImageNet-1k that is not excluded or a psychological feature."
        )
    by_class: dict[str, list[Entry]] = {wnid: [] for wnid in classes}
    for entry in whole.entries:
        by_class.get(whole.classes[entry.label], []).append(entry)
    entries = []
    for label, members in enumerate(by_class.values()):
        ranks = np.argsort(np.argsort(uniform_by_key((entry.id for entry in members), seed, "split")))
        entries += [
            entry._replace(label=label, split="test" if rank < _TEST_IMAGES else "train")
            for entry, rank in zip(members, ranks, strict=True)
        ]
    return listed_source(classes, entries)


def _wikiart(whole: Source) -> Source:
    def key(style: str) -> str:
        return re.sub(r"[\W_]+", "", style.casefold())

    merged = {key(style): label for label, styles in enumerate(WIKIART_STYLES.values()) for style in styles}
    labels = [merged.get(key(style)) for style in whole.classes]
    if missing := [name for label, name in enumerate(WIKIART_STYLES) if label not in labels]:
        raise UserError(f"The source has no folder for these WikiArt styles: {listed(missing, 20)}.")
    entries = [
        entry._replace(label=label, split=None) for entry in whole.entries if (label := labels[entry.label]) is not None
    ]
    subset = listed_source(list(WIKIART_STYLES), entries)
    subset.known_bad.extend(entry.id for entry in entries if entry.id.endswith(_WIKIART_DAMAGED))
    if unused := [style for style, label in zip(whole.classes, labels, strict=True) if label is None]:
        subset.notes.append(f"Left out the styles that the paper does not use: {listed(unused)}.")
    return subset
