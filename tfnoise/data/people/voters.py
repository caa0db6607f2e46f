"""Tables in which several people label each image: with a row for each vote, or a column for each annotator."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from tfnoise.data.sources.columns import ambiguous_labels, named_column
from tfnoise.data.sources.file_index import INTEGER
from tfnoise.labels.names import folded
from tfnoise.runtime.errors import UserError, listed, quoted
from tfnoise.runtime.progress import say
from tfnoise.storage.tables import Table, heading_key

_PEOPLE = re.compile(r"annot|worker|rater|labell?er|coder|voter?|review|reader|expert|person|user")
# Words for columns that were worked out from the votes, or that hold another kind of label.
_NOT_PEOPLE = frozenset(
    "actual after agg aggre aggregate aggregated before best choice clean coarse consensus corrected final fine "
    "gold ground gt majority mode model new noisy old orig original pred predicted prediction rank round suggested "
    "target top true truth v version worse worst".split()
)
_LEAST_NAMED = 3  # two columns with any two headings are as likely a label and its correction

Test = Callable[[str], bool]


def sure_voters(table: Table, headings: Sequence[str], is_label: Test, is_missing: Test) -> list[str]:
    """Those of these columns that hold labels, if they can only be annotators. Otherwise the user is asked."""
    kinds = {heading: kind for heading in headings if (kind := _kind(table.columns[heading], is_label, is_missing))}
    # A column of a series is never passed over for its slips.
    series = set(map(_stem, kinds))
    kinds = {heading: kinds.get(heading, "names") for heading in headings if _stem(heading) in series}
    if len(kinds) < 2 or any(map(is_label, kinds)):  # a column for each class holds counts or scores
        raise ambiguous_labels(table, headings, "--column")
    people = [heading for heading in kinds if _NOT_PEOPLE.isdisjoint(_words(heading))]
    stems = Counter(map(_stem, kinds))
    if len(stems) == 1:  # a1, a2 and so on
        are_alike = True
    elif max(stems.values()) > 1:  # beside such a series, another column is something else
        are_alike, people = False, [heading for heading in people if stems[_stem(heading)] > 1]
    else:
        are_named = len(kinds) >= _LEAST_NAMED and set(kinds.values()) == {"names"}
        are_alike = are_named or all(_PEOPLE.search(heading_key(heading)) for heading in kinds)
    if are_alike and len(people) == len(kinds):
        if others := [heading for heading in headings if heading not in people and any(table.columns[heading])]:
            say(f"In {table.path}, {listed(people)} vote. These columns hold no labels: {listed(others)}.")
        return people
    example = quoted(",".join(people if people[1:] else kinds))
    raise UserError(
        f"{ambiguous_labels(table, list(kinds), '--column')} If several are annotators, name them all, as in "
        f"--column={example}."
    )


def named_voters(table: Table, names: Sequence[str], annotator: str | None) -> list[str]:
    """Headings; or, if there is a column of annotators and none is a heading, names from that column."""
    if annotator is None or any(map(table.heading, names)):
        return list(dict.fromkeys(named_column(table, name) for name in names))
    known = dict.fromkeys(table.column(annotator))
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"{table.path} has no column or annotator {unknown[0]!r}. Its header is {','.join(table.columns)}, and "
            f"its annotators are {listed(list(known))}."
        )
    return list(names)


def _kind(cells: list[str], is_label: Test, is_missing: Test) -> str | None:
    """How a column writes its labels, if most of its cells are labels. The rest are then slips, and are named later."""
    counts = {cell: count for cell, count in Counter(cells).items() if not is_missing(cell)}
    labels = {cell: count for cell, count in counts.items() if is_label(cell)}
    if 2 * sum(labels.values()) <= sum(counts.values()):
        return None
    return "numbers" if all(map(INTEGER.fullmatch, labels)) else "names"


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W\d]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)))


def _stem(heading: str) -> str:
    """Without its number, or a last letter that stands for one."""
    return heading_key(re.sub(r"\d+|(^|(?<=[ .-]))[a-z]$", "#", folded(heading)))
