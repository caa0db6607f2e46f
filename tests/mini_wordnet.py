"""A few nouns in WordNet's own file format, so that NLTK's real reader is tested without a download."""

# (key, word, lexicographer file, parent's key), with each word's commonest sense first.
NOUNS = [
    ("entity", "entity", 0, None),
    ("animal", "animal", 1, "entity"),
    ("artifact", "artifact", 2, "entity"),
    ("person", "person", 3, "entity"),
    ("psychological", "psychological_feature", 4, "entity"),
    ("sumo", "sumo", 4, "psychological"),
    ("rodent", "rodent", 1, "animal"),
    ("feline", "feline", 1, "animal"),
    ("device", "device", 2, "artifact"),
    ("fierce person", "tiger", 3, "person"),
    ("tiger", "tiger", 1, "feline"),
    ("lion", "lion", 1, "feline"),
    ("mouse", "mouse", 1, "rodent"),
    ("rat", "rat", 1, "rodent"),
    ("pointer", "mouse", 2, "device"),
    ("keyboard", "keyboard", 2, "device"),
    ("monitor", "monitor", 2, "device"),
    *((f"gadget{letter}", f"gadget{letter}", 2, "artifact") for letter in "abcdef"),
]
_HEADER = "  1 WordNet 3.0 Copyright notice stands here in the real files.\n"
_WIDTH = 400
IDS = {key: f"n{len(_HEADER) + _WIDTH * line:08d}" for line, (key, *_) in enumerate(NOUNS)}


def write(root):
    folder = root / "corpora" / "wordnet"
    folder.mkdir(parents=True)
    for part in ("adj", "adv", "noun", "verb"):
        (folder / f"{part}.exc").touch()
        for kind in ("data", "index"):
            (folder / f"{kind}.{part}").write_text(_HEADER, newline="\n")
    (folder / "index.sense").touch()
    kinds = ("Tops", "animal", "artifact", "person", "act")
    (folder / "lexnames").write_text("".join(f"{number:02d}\tnoun.{kind}\t1\n" for number, kind in enumerate(kinds)))
    data, senses = _HEADER, {}
    for key, word, kind, parent in NOUNS:
        links = [f"@ {IDS[parent][1:]} n 0000"] if parent else []
        links += [f"~ {IDS[child][1:]} n 0000" for child, *_, above in NOUNS if above == key]
        line = f"{IDS[key][1:]} {kind:02d} n 01 {word} 0 {len(links):03d} {' '.join(links)} | a {key}"
        data += line.ljust(_WIDTH - 1) + "\n"
        senses.setdefault(word, []).append(IDS[key][1:])
    (folder / "data.noun").write_text(data, newline="\n")
    index = "".join(f"{word} n {len(ids)} 0 {len(ids)} 0 {' '.join(ids)}\n" for word, ids in senses.items())
    (folder / "index.noun").write_text(index, newline="\n")
