"""Where an audit's files go. None that a person has edited is written over."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfnoise.data.selection import Selection
from tfnoise.probes.audit.annotators import CONSENSUS
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import absolute
from tfnoise.settings.probes import AuditSettings
from tfnoise.storage.files import checksum, read_json, slug
from tfnoise.storage.outputs import adopt, is_free, refuse_inputs, require_free

ISSUES, REPORT, RESULT, MATRIX = "issues.csv", "report.html", "audit.json", "estimated_matrix.csv"


def usual_folders(settings: AuditSettings, selection: Selection) -> Iterator[Path]:
    """The one that was asked for; or else the default, and its numbered successors."""
    if settings.out_dir:
        return iter([absolute(settings.out_dir)])
    name = "-".join(one.name for one in (selection.dataset, selection.label_set) if one)
    return _numbered(absolute("audits") / slug(name))


def free_folder(settings: AuditSettings, selection: Selection) -> Path:
    folder = next(usual_folders(settings, selection))
    if not settings.out_dir:
        return first_free(folder)
    outputs = _outputs(folder)
    refuse_inputs(outputs, (settings.matrix, settings.hierarchy, selection.dataset.source))
    require_free(outputs)
    return folder


def first_free(folder: Path) -> Path:
    return next(one for one in _numbered(folder) if all(map(is_free, _outputs(one))))


def _numbered(folder: Path) -> Iterator[Path]:
    return itertools.chain([folder], (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2)))


def _outputs(folder: Path) -> list[Path]:
    with suppress(OSError, UserError, KeyError):
        if read_json(folder / RESULT)["issues_crc32"] == checksum(folder / ISSUES):
            adopt(folder, (REPORT, RESULT, MATRIX, ISSUES))
    return [folder / name for name in (ISSUES, REPORT, RESULT, MATRIX, CONSENSUS)]
