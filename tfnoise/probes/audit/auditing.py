"""From a dataset to a ranked list of suspect labels: the work of `tfnoise.audit`."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.checks.estimation import Estimate, estimate_noise
from tfnoise.data.dataset import Examples
from tfnoise.data.label_sets import DROPPED
from tfnoise.data.people.past import note_audit
from tfnoise.data.people.reading import label_words
from tfnoise.data.selection import Selection, select
from tfnoise.probes.audit.findings import RESULT, Findings, write_findings
from tfnoise.probes.audit.judges import opinions
from tfnoise.probes.audit.review import write_review
from tfnoise.reporting.intervals import wilson
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute
from tfnoise.settings.data import CodebookSettings
from tfnoise.settings.probes import AuditSettings
from tfnoise.storage.files import checksum, locked, read_json, slug, to_json
from tfnoise.storage.journal import Journal
from tfnoise.storage.outputs import adopt, is_free, output, refuse_inputs, require_free
from tfnoise.storage.tables import write_table

ISSUES, REPORT, MATRIX = "issues.csv", "report.html", "estimated_matrix.csv"
MOST_SCORES, MOST_CLASSES = 100_000_000, 2000  # images × classes; several arrays of that size are in memory
_LEAST_AGREEMENT = 1 / 3


def audit(settings: AuditSettings) -> dict[str, Any]:
    """Judges every label, writes `issues.csv` and `report.html`, and returns the estimates."""
    selection = select(settings.recast(CodebookSettings))
    dataset, train, test = selection.dataset, selection.train, selection.test
    classes, examples = dataset.classes, train + test
    if len(examples) * len(classes) > MOST_SCORES or len(classes) > MOST_CLASSES:
        raise UserError(
            f"The audit is limited to {MOST_CLASSES:,} classes and {MOST_SCORES:,} images × classes; this dataset has "
            f"{len(examples):,} images in {len(classes):,} classes. Audit some of the classes at a time."
        )
    folder = _free_folder(settings, selection)
    with locked(folder / RESULT):
        journal = Journal(folder, vars(settings), selection.fingerprint)
        scores, judge, consensus = opinions(selection, settings, journal)
        if not _is_free(folder):  # edited while the judge was at work
            folder = _first_free(folder)
            say(f"{ISSUES} was edited meanwhile, so the results go to {folder}")
        if (agreement := np.mean(scores.argmax(axis=1) == examples.labels)) < _LEAST_AGREEMENT:
            say(
                f"Warning: the judge agrees with only {agreement:.0%} of the labels, so its own mistakes may pass for "
                "noise. Trust the ranking more than the rates, or give better weights as --model_dir."
            )
        estimate = estimate_noise(scores, examples.labels, len(train), consensus)
        order = np.argsort(-estimate.doubt, kind="stable")
        result = {
            "dataset": dataset.name,
            "version": dataset.version,
            "dataset_flags": dataset.flags,
            "data_dir": str(dataset.folder.parent),
            "labels": selection.label_set.name if selection.label_set else None,
            "judge": judge,
            "agreement": float(agreement),
            "warnings": [],
            "selection": selection.fingerprint,
            "images": len(examples),
            "flagged": int(estimate.is_flagged.sum()),
            "estimated_noise_rate": estimate.rate,
            "noise_rate_interval": [estimate.rate, estimate.rate],
            "outliers": 0,
            "poor_quality": 0,
            "copy_groups": 0,
            "confused_pairs": [],
            "test_noise_rate": float(estimate.is_flagged[len(train) :].mean()) if len(test) else None,
            "careless_rate": estimate.careless_rate,
            "careless_share": estimate.careless_share,
            "annotators": _annotators(selection, examples, estimate),
            "unjudged_classes": [classes[index] for index in estimate.unjudged],
            "issues": str(folder / ISSUES),
            "report": str(folder / REPORT),
        }
        dropped = sorted({*dataset.train.ids, *dataset.test.ids} - set(examples.ids))
        _write_issues(folder / ISSUES, classes, examples, estimate, order, dropped)
        note_audit(dataset, examples.ids, estimate.doubt.round(8))
        write_table(
            folder / MATRIX,
            ["true", *classes],
            ([name, *row] for name, row in zip(classes, estimate.matrix.round(6).tolist(), strict=True)),
        )
        others = np.where(np.eye(len(classes), dtype=bool)[examples.labels], -np.inf, scores)
        count = len(examples)
        findings = Findings(
            result,
            examples.row,
            examples.labels,
            estimate.doubt,
            estimate.is_flagged,
            others.argmax(axis=1),
            1 - estimate.doubt,
            np.zeros(count, bool),
            np.full(count, ""),
            np.zeros(count, int),
        )
        write_findings(folder, findings)
        with output(folder / RESULT) as stage:
            stage.write_text(to_json(result), encoding="utf-8")
        write_review(folder / REPORT, findings, dataset, estimate.matrix)
        journal.finish()
    return result


def _free_folder(settings: AuditSettings, selection: Selection) -> Path:
    if not settings.out_dir:
        name = "-".join(one.name for one in (selection.dataset, selection.label_set) if one)
        return _first_free(absolute("audits") / slug(name))
    outputs = _outputs(folder := absolute(settings.out_dir))
    refuse_inputs(outputs, (settings.matrix, settings.hierarchy, selection.dataset.source))
    require_free(outputs)
    return folder


def _outputs(folder: Path) -> list[Path]:
    """An `issues.csv` that has been edited holds someone's decisions, and is never written over."""
    with suppress(OSError, UserError, KeyError):
        if read_json(folder / RESULT)["issues_crc32"] == checksum(folder / ISSUES):
            adopt(folder, (REPORT, RESULT, MATRIX, ISSUES))
    return [folder / name for name in (ISSUES, REPORT, RESULT, MATRIX)]


def _is_free(folder: Path) -> bool:
    return all(map(is_free, _outputs(folder)))


def _first_free(folder: Path) -> Path:
    numbered = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    return next(filter(_is_free, itertools.chain([folder], numbered)))


def _write_issues(
    path: Path, classes: list[str], examples: Examples, estimate: Estimate, order: np.ndarray, dropped: list[str]
) -> None:
    """Images that were dropped before are listed as such, so that they stay dropped when this file is imported."""
    names = np.array(classes, object)
    columns = (
        examples.ids,
        names[examples.labels],
        names[estimate.suggested],
        estimate.doubt.round(8),
        estimate.is_flagged * 1,
    )
    rows = zip(*(column[order].tolist() for column in columns), itertools.repeat(""))
    earlier = ((image, label_words(classes)[DROPPED], "", 0.0, 0, "") for image in dropped)
    write_table(path, ("id", "given", "suggested", "score", "flagged", "decision"), itertools.chain(rows, earlier))


def _annotators(selection: Selection, examples: Examples, estimate: Estimate) -> list[dict[str, Any]]:
    """The most careless first. They are ranked by the interval's lower end, so that a few labels convict no one."""
    label_set = selection.label_set
    if label_set is None or label_set.annotators is None or estimate.guess_factor is None:
        return []
    by_id = dict(zip(label_set.ids, label_set.annotators, strict=True))
    names, owners = np.unique([by_id.get(image, "") for image in examples.ids], return_inverse=True)
    counts, hits, flags = (np.bincount(owners, values) for values in (None, estimate.is_far_off, estimate.is_flagged))
    rows = [
        {
            "annotator": str(name),
            "labels": int(count),
            "noise_rate": float(flagged / count),
            "careless_rate": min(1.0, float(estimate.guess_factor * far_off / count)),
            "careless_rate_interval": [min(1.0, estimate.guess_factor * end) for end in wilson(far_off, count)],
        }
        for name, count, far_off, flagged in zip(names, counts, hits, flags, strict=True)
        if name
    ]
    return sorted(rows, key=lambda row: (row["careless_rate_interval"][0], row["careless_rate"]), reverse=True)
