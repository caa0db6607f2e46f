"""The error for mistakes that the user can mend, and the wording that such errors share."""

import difflib
import re
import shlex
import sys
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message gives the cause and the remedy; commands print it without a traceback."""


class Damaged(UserError):
    """A stored file is not as it was written."""


def choose(name: str, known: Iterable[str], what: str) -> str:
    """The entry of `known` that `name` spells, in any letter case."""
    by_folded = {entry.casefold(): entry for entry in known}
    if name.casefold() in by_folded:
        return by_folded[name.casefold()]
    nearest = [by_folded[entry] for entry in difflib.get_close_matches(name.casefold(), by_folded, n=1)]
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    raise UserError(f"Unknown {what} {name!r}.{hint} Choose from: {listed(by_folded.values(), most=50)}.")


def listed(items: Iterable[object], most: int = 8) -> str:
    """`a, b, c and 5 more`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def quoted(word: object) -> str:
    """A word of a suggested command, as this system's shell needs it. Windows knows only double quotes."""
    text = str(word)
    if sys.platform != "win32":
        return shlex.quote(text)
    return text if re.fullmatch(r"[\w./\\:-]+", text) else f'"{text}"'
