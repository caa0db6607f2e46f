"""Adds a table of people's labels to a label set. What the set held before is kept, unless the table changes it."""

import functools
import math
import re
import time
from collections import Counter
from pathlib import Path

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import path_of
from tfnoise.data.people.decisions import DROP, UNDECIDED, Decisions, with_copies, witnesses_of
from tfnoise.data.people.past import Past
from tfnoise.data.people.reading import LabelReader, Sheet, read_sheet
from tfnoise.data.people.store import State, add_state, find_state, numbers_in, read_state, store_of
from tfnoise.data.people.voting import elect, pooled
from tfnoise.data.pictures import follow
from tfnoise.data.sources import is_present
from tfnoise.data.sources.columns import label_cells
from tfnoise.data.sources.file_index import FileIndex
from tfnoise.runtime.errors import UserError, listed, quoted
from tfnoise.runtime.progress import say
from tfnoise.storage.files import checksum, fingerprint, locked, slug
from tfnoise.storage.tables import table_stem

_POSITION = re.compile(r"(test/)?\d+")
_CHANCE_SIGMAS = 4
_LONGEST_NAME = 60


def import_labels(
    dataset: Dataset, path: Path, column: str | None, trust_order: bool = False, path_heading: str | None = None
) -> State:
    """Another file of the same name makes another set."""
    with locked(store_of(dataset)):
        name = usual = _name_for(path, column)
        if before := find_state(dataset, name):
            file = Path(before.about["file"])
            has_moved = checksum(path) == before.about["crc"] or (not file.exists() and _is_edit(before, dataset, path))
        if (path != file and not has_moved) if before else path_of(dataset, name).exists():
            before = find_state(dataset, name := f"{name}-{fingerprint(path)[:6]}")
        state = _import(dataset, name, before, path, column, trust_order, path_heading)
    if name != usual:
        say(f"The label set {usual} is from another file, and stays as it is. This file is the set {name}.")
    return state


def import_again(dataset: Dataset, state: State) -> State:
    """Takes in any edits to the set's file. Another file in its place may be about anything, and is left alone."""
    path, column = Path(state.about["file"]), state.about["column"]
    if not path.is_file() or checksum(path) == state.about["crc"]:
        return state
    say(f"{path} has changed since it was imported.")
    try:
        if _is_own(state, dataset) and _is_edit(state, dataset, path):
            with locked(store_of(dataset)):
                latest = read_state(state.folder, numbers_in(state.folder)[-1])
                return _import(dataset, state.name, latest, path, column, False, None)
        flags = f"--import_csv={quoted(path)}" + (f" --column={quoted(column)}" if column else "")
        say(f"It may be another file. If it is about these images, run: tfnoise labels {dataset.flags} {flags}")
    except (UserError, OSError) as error:
        say(str(error))
    say(f"Label set {state.name} is used as it was imported.")
    return state


def _name_for(path: Path, column: str | None) -> str:
    name = slug(f"{table_stem(path)}-{column}" if column else table_stem(path))
    # A slug is cut short, and two long lists of voters may begin alike.
    is_long = column and "," in column and len(name) > _LONGEST_NAME
    return f"{name[:_LONGEST_NAME]}-{fingerprint(column)[:6]}" if is_long else name


def _is_own(state: State, dataset: Dataset) -> bool:
    """Whether the set's last file was about this source, here or where it lay before."""
    return dataset.source == (last := state.about["sources"][-1]) or not is_present(last)


def _is_edit(state: State, dataset: Dataset, path: Path) -> bool:
    """Whether a file has half of the lines that the set's last one had."""
    past, before = Past(dataset), _lines_of(state.decisions)
    now = read_sheet(path, past.find, _reader(past, dataset), state.about["column"]).lines
    return 0 < len(before) <= 2 * len(before.intersection(now))


def _lines_of(decisions: Decisions) -> set[str]:
    return set("\n".join(decisions.written).split("\n")) - {""}


def _reader(past: Past, dataset: Dataset) -> LabelReader:
    return LabelReader(dataset.classes, {name for version in past.versions for name in version.classes})


def _import(
    dataset: Dataset,
    name: str,
    before: State | None,
    path: Path,
    column: str | None,
    trust_order: bool,
    path_heading: str | None,
) -> State:
    crc, past = checksum(path), Past(dataset)
    if before and before.about["crc"] == crc:
        return before
    has_votes = before is not None and any(before.decisions.votes)
    sheet = read_sheet(path, past.find, _reader(past, dataset), column, path_heading, has_votes)
    lines = sheet.lines
    old = before.decisions.renamed(before.about["witnesses"], dataset) if before else Decisions.about(dataset.files)[:0]
    # A line that was imported last time is no new decision: it must not undo a later edit, or meet another picture.
    known = _lines_of(old) & set(lines) if before and _is_own(before, dataset) else set()
    new, is_carried = _decisions(
        sheet, [row for row, line in enumerate(lines) if line not in known], lines, past, dataset
    )
    present, has_row, absent = old.on(dataset)
    for rows in (present, absent):
        rows.written[:] = ["\n".join(filter(known.__contains__, text.split("\n"))) for text in rows.written]
    if sheet.holds_votes:
        new, is_carried = pooled(new, is_carried, present + absent)
    earlier = present.labels.copy()
    gone = _merge(present, new, is_carried, dataset, bool(sheet.clean))
    if not (trust_order or sheet.clean):
        _refuse_another_order(present, present.labels != earlier, dataset, path)
    is_replaced = np.isin(absent.hashes[:, 0], gone.hashes[gone.labels != UNDECIDED, 0])
    decisions = present[has_row | with_copies(dataset, present.is_listed)] + absent[~is_replaced] + gone
    elect(decisions)  # ties depend on all the votes, old and new

    witnesses = before.about["witnesses"] if before else {}
    for version in reversed(past.versions):
        if version is dataset or not set(version.classes) <= {*dataset.classes, *witnesses}:
            witnesses = witnesses | witnesses_of(version)
    sources = [one for one in (before.about["sources"] if before else ()) if one != dataset.source]
    about = {"file": str(path), "crc": crc, "column": column, "is_review": sheet.is_review, "witnesses": witnesses}
    folder = before.folder if before else store_of(dataset) / name / fingerprint(dataset.source, time.time_ns())
    state = add_state(folder, decisions, about | {"sources": [*sources, dataset.source]})
    if before:
        was_decided, is_changed = earlier != UNDECIDED, present.labels != earlier
        say(
            f"Label set {name}: {np.sum(is_changed & ~was_decided):,} decisions are new, "
            f"{np.sum(is_changed & was_decided):,} replace earlier ones, and {np.sum(~is_changed & was_decided):,} "
            f"earlier ones are kept. --labels={name}@{before.number} is the set as it was."
        )
    return state


def _decisions(
    sheet: Sheet, rows: list[int], lines: list[str], past: Past, dataset: Dataset
) -> tuple[Decisions, np.ndarray]:
    """Those of these rows, each on the picture that it meant; and a mask of those that only carry an earlier one on."""
    table, subject = sheet.table, past.subject_of(sheet.table, sheet.cells(sheet.path))
    ids, written_at = _ids(sheet, rows, past, dataset), min(table.path.stat().st_mtime_ns, time.time_ns())
    places = past.places(ids, written_at, subject)
    parts, order = [Decisions.about(dataset.files)[:0]], []
    for version in dict.fromkeys(version for version, _ in places):
        order += (mine := [number for number, place in enumerate(places) if place[0] is version])
        parts.append(Decisions.about(version.files)[np.array([places[number][1] for number in mine])])
    new = functools.reduce(Decisions.__add__, parts)[np.argsort(order).astype(int)]

    reader = _reader(past, dataset)
    labels = reader.read(table, label_cells(table, sheet.label), rows, sheet.holds_decisions)
    given, clean = (reader.read(table, sheet.cells(heading), rows) for heading in (sheet.given, sheet.clean))

    def is_sources(names: np.ndarray) -> np.ndarray:
        return np.array(
            [
                name == own or (bool(name) and past.had_label(image, name))
                for image, name, own in zip(ids, names, new.given, strict=True)
            ],
            bool,
        )

    for number in np.flatnonzero((clean != UNDECIDED) & ~is_sources(clean))[:1]:  # ids may count in another order
        raise table.error(
            rows[number],
            f"the clean label is {clean[number]!r}, but the dataset has {new.given[number]!r}. The file is for other "
            "images, or for another order of them. If not, remove the clean column.",
        )
    _refuse_clashes(sheet, rows, ids, labels)
    # A label that only repeats what the source said then is no decision against it.
    if not (sheet.holds_decisions or sheet.holds_votes):
        labels[(labels != new.given) & ((labels == clean) | ((labels == given) & is_sources(given)))] = UNDECIDED
    is_carried = (labels == UNDECIDED) & (given != UNDECIDED) & ~is_sources(given)
    new.labels[:], new.is_listed[:] = np.where(is_carried, given, labels), True
    new.decided_at[:] = np.where(is_carried & bool(subject), subject.baked_at if subject else 0, written_at)
    new.annotators[:], new.written[:] = (
        np.array(cells, object)[rows] for cells in (sheet.cells(sheet.annotator), lines)
    )
    return new, is_carried


def _ids(sheet: Sheet, rows: list[int], past: Past, dataset: Dataset) -> list[str]:
    cells = sheet.cells(sheet.path)
    found = {row: past.find(cells[row]) for row in rows}
    if unknown := [row for row in rows if not found[row]]:
        left_out = FileIndex([*dataset.manifest["skipped"], *dataset.manifest.get("unlabelled", ())])
        remedy = "It was left out as unlabelled or unreadable; mend that in the source."
        if not left_out.find(first := cells[unknown[0]]):
            remedy = f"Its ids look like {dataset.train.ids[0]!r}."
        if past.find(first.encode("cp1252", "replace").decode("utf-8", "replace")):
            remedy = "Its accents are garbled. Open the original file as UTF-8: in Excel, use Data > From Text/CSV."
        raise sheet.table.error(
            unknown[0], f"dataset {dataset.name} has no image {first!r} (unknown ids: {len(unknown)}). {remedy}"
        )
    for row in (row for row in rows if found[row][1:]):
        raise sheet.table.error(row, f"{cells[row]} could be any of {listed(found[row], 3)}. Write its folder too.")
    return [found[row][0] for row in rows]


def _refuse_clashes(sheet: Sheet, rows: list[int], ids: list[str], labels: np.ndarray) -> None:
    firsts: dict[tuple[str, str], tuple[int, str]] = {}
    voters, lines = sheet.cells(sheet.annotator if sheet.holds_votes else None), sheet.table.lines
    for row, image, label in zip(rows, ids, labels, strict=True):
        if label != UNDECIDED and (first := firsts.setdefault((image, voters[row]), (row, label)))[1] != label:
            by = f" by {voters[row]}" if voters[row] else ""
            advice = "" if sheet.annotator or sheet.is_review else ", or say who gave each in a column called annotator"
            raise UserError(
                f"{sheet.table.path}, lines {lines[first[0]]} and {lines[row]}: two labels for {image}{by}. "
                f"Keep one{advice}."
            )


def _merge(present: Decisions, new: Decisions, is_carried: np.ndarray, dataset: Dataset, has_clean: bool) -> Decisions:
    """Puts the new rows on the dataset's images. Returns those whose pictures it lacks."""
    order = np.argsort(new.labels != UNDECIDED, kind="stable")  # of two rows for one id, the last is followed
    new, is_carried, files = new[order], is_carried[order], dataset.files
    sources = follow(new.files, files)
    rows = np.flatnonzero(sources >= 0)
    sources = sources[rows]
    # A row's decision goes to its own file, and a new label also to the identical ones. One copy may be dropped alone.
    is_still_there = np.isin(sources, sources[new.ids[sources] == files.ids[rows]])
    is_twin = is_still_there & (new.ids[sources] != files.ids[rows])
    rows, sources = rows[~is_twin], sources[~is_twin]
    said = new[sources]
    said.given[:] = np.where(dataset.times("labelled_at")[rows] > said.decided_at, "", files.labels[rows])
    is_decided = (said.labels != UNDECIDED) & ~is_carried[sources]
    wins = is_decided | (present.labels[rows] == UNDECIDED)
    present.put(rows[wins], said[wins])
    present.written[rows] = said.written

    relabelled = rows[is_decided & (said.labels != DROP) & (said.labels != said.given) & (said.given != "")]
    leaders = dict(zip(present.hashes[relabelled, 0].tolist(), relabelled.tolist(), strict=True))
    is_open = (present.labels == UNDECIDED) | ((present.written == "") & (present.labels != DROP))
    # Other labels for the training split, such as a crowd's, are no corrections, and must not change what is tested.
    in_train, in_test = np.split(present.written != "", [len(dataset.train)])
    is_open[len(dataset.train) :] &= in_test.any() or not (has_clean or in_train.all())
    twins = np.flatnonzero(is_open & np.isin(present.hashes[:, 0], present.hashes[relabelled, 0]))
    copied = present[np.array([leaders[one] for one in present.hashes[twins, 0].tolist()], int)]
    copied.given[:], copied.written[:] = files.labels[twins], present.written[twins]
    copied.votes[:] = present.votes[twins]  # or they would be lost, and the others counted twice
    present.put(twins, copied)
    return new[np.setdiff1d(np.arange(len(new)), sources)]


def _refuse_another_order(present: Decisions, is_new: np.ndarray, dataset: Dataset, path: Path) -> None:
    rows = np.flatnonzero(is_new & (present.labels != DROP))
    if len(rows) <= len(dataset.train) / 2 or not all(map(_POSITION.fullmatch, present.ids[rows])):
        return
    labels, own = present.labels[rows], dataset.files.labels[rows]
    counts, agreement = Counter(own), np.mean(labels == own)
    chance = sum(count * counts[name] for name, count in Counter(labels).items()) / len(rows) ** 2
    if agreement < min(chance + _CHANCE_SIGMAS * math.sqrt(chance * (1 - chance) / len(rows)), (1 + chance) / 2):
        raise UserError(
            f"The labels in {path} agree with dataset {dataset.name} on {agreement:.1%} of the images, where chance "
            f"gives {chance:.1%}. Its ids most likely count the images in another order, or its numbers the classes. "
            "A column of the clean labels shows which. If they really are that noisy, add --trust_order."
        )
