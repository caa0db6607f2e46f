"""Names for files and folders that every operating system and image loader takes, and tells apart."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from tfnoise.data.sources.folders import is_junk, means_unlabelled
from tfnoise.labels.names import composed

_MOST_BYTES = 100  # of a stem, so that a whole path stays near Windows's 260 characters
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³])(?= *(\.|$))", re.IGNORECASE)


def safe_stem(text: str) -> str:
    """Unchanged where it can be. A leading dot would hide it, and Windows drops a dot or a space at the end."""
    short = _FORBIDDEN.sub("_", composed(text)).encode()[:_MOST_BYTES].decode(errors="ignore")
    stem = re.sub(r"^[.\s]+|[.\s]+$", "", short) or "unnamed"
    return f"{device[0]}_{stem[device.end() :]}" if (device := _DEVICE.match(stem)) else stem


def class_folders(classes: Sequence[str]) -> list[str]:
    """One for each class. A class whose own name will do keeps it."""
    stems = [f"{stem}_" if is_junk(stem) or means_unlabelled(stem) else stem for stem in map(safe_stem, classes)]
    return Names().claim_all(
        [(stem, "") for stem in stems], [own == stem for own, stem in zip(classes, stems, strict=True)]
    )


class Names:
    """Gives out each path once, where macOS and Windows ignore letter case and Unicode's forms."""

    def __init__(self) -> None:
        self._claims: Counter[str] = Counter()

    def claim(self, stem: str, ending: str) -> str:
        """`stem + ending` if that is free, or else with a number between them."""
        name = stem + ending
        key = _key(name)
        while not self._is_free(name):
            self._claims[key] += 1  # counting on from the last number keeps a million namesakes quick
            name = f"{stem}-{self._claims[key]}{ending}"
        self._claims[_key(name)] = 1
        return name

    def claim_all(self, wanted: Sequence[tuple[str, str]], is_first: Sequence[bool]) -> list[str]:
        """Those marked choose before the others, and no numbered name takes one that was asked for."""
        order = sorted(range(len(wanted)), key=lambda place: not is_first[place])
        given = {place: self.claim(*wanted[place]) for place in order if self._is_free("".join(wanted[place]))}
        return [given.get(place) or self.claim(*one) for place, one in enumerate(wanted)]

    def _is_free(self, name: str) -> bool:
        return _key(name) not in self._claims


def _key(name: str) -> str:
    """Windows compares in upper case and macOS by folding, which differ for a few letters, such as the dotless i."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())
