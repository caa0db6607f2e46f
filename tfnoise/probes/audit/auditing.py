"""From a dataset to a ranked list of suspects: the work of `tfnoise.audit`."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise import __version__
from tfnoise.checks.confusion import confused_pairs
from tfnoise.checks.estimation import FLAGGED_ABOVE, Estimate, doubts, require_size, rivals, transition_matrix
from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import DROPPED
from tfnoise.data.people.past import note_audit
from tfnoise.data.people.reading import label_words
from tfnoise.data.people.reviewed import OPEN, decided_in
from tfnoise.data.selection import Selection, select
from tfnoise.probes.audit.annotators import CONSENSUS, Crowd, weigh_annotators, write_consensus
from tfnoise.probes.audit.findings import Findings, read_findings, write_findings
from tfnoise.probes.audit.folders import ISSUES, MATRIX, REPORT, RESULT, first_free, free_folder, usual_folders
from tfnoise.probes.audit.review import write_review
from tfnoise.probes.audit.verdict import Verdict
from tfnoise.runtime.errors import quoted
from tfnoise.runtime.progress import say
from tfnoise.settings.base import Role, as_flags
from tfnoise.settings.data import CodebookSettings
from tfnoise.settings.identity import changed
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.settings.probes import AuditSettings
from tfnoise.storage.files import fingerprint, locked, to_json
from tfnoise.storage.journal import Journal
from tfnoise.storage.outputs import output
from tfnoise.storage.tables import write_table

_LEAST_AGREEMENT, _WIDEST_INTERVAL = 1 / 3, 0.2
_COLUMNS = ("id", "given", "suggested", "score", "flagged", "decision", "outlier", "poor_quality", "copy_group")


def audit(settings: AuditSettings) -> dict[str, Any]:
    """Judges every label and picture, writes `issues.csv` and `report.html`, and returns the estimates."""
    return _audit(settings, select(settings.recast(CodebookSettings))).result


def current_findings(settings: AuditSettings) -> Findings:
    """The stored ones, if they are of these images and labels and by this judge. Otherwise it audits."""
    selection = select(settings.recast(CodebookSettings))
    for folder in itertools.takewhile(Path.exists, usual_folders(settings, selection)):
        if (findings := read_findings(folder)) and findings.result["fingerprint"] == _fingerprint(settings, selection):
            return findings
    return _audit(settings, selection)


def _fingerprint(settings: AuditSettings, selection: Selection) -> str:
    model = PlugIn.of(settings.model_dir)
    judge = model.digest if model else settings.model_dir, settings.network_size, settings.flip, settings.seed
    return fingerprint(__version__, selection.fingerprint, selection.label_set and selection.label_set.about, judge)


def _audit(settings: AuditSettings, selection: Selection) -> Findings:
    from tfnoise.probes.audit.judges import judge  # loads TensorFlow, which a stored audit does without

    dataset, examples, training = selection.dataset, selection.train + selection.test, len(selection.train)
    require_size(len(examples), len(dataset.classes))
    folder = free_folder(settings, selection)
    with locked(folder / RESULT):
        journal = Journal(folder, vars(settings), selection.fingerprint)
        verdict = judge(selection, settings, journal)
        crowd = weigh_annotators(selection, verdict.estimate.probabilities, verdict.estimate.beliefs)
        if (free := first_free(folder)) != folder:
            say(f"{ISSUES} was edited meanwhile, so the results go to {(folder := free)}")
        score = doubts(crowd.beliefs, examples.labels)
        files = {"issues": ISSUES, "report": REPORT} | ({} if crowd.votes is None else {"consensus": CONSENSUS})
        result = _summary(selection, verdict, crowd, score) | {name: str(folder / file) for name, file in files.items()}
        result["review_flags"] = _review_flags(settings, dataset)
        for warning in result["warnings"]:
            say(f"Warning: {warning}")
        findings = Findings(
            result=result | {"fingerprint": _fingerprint(settings, selection)},
            row=examples.row,
            labels=examples.labels,
            score=score,
            flagged=score > FLAGGED_ABOVE,
            suggested=rivals(crowd.beliefs, examples.labels),
            typicality=verdict.estimate.probabilities[np.arange(len(examples)), examples.labels],
            outlier=verdict.pictures.outlier,
            poor_quality=verdict.pictures.poor_quality,
            copy_group=verdict.pictures.copy_group,
            neighbours=verdict.neighbours,
        )
        matrix = transition_matrix(crowd.beliefs[:training], examples.labels[:training])
        _write_issues(folder / ISSUES, dataset, findings)
        note_audit(dataset, examples.ids, score.round(8))
        rows = ([name, *row] for name, row in zip(dataset.classes, matrix.round(6).tolist(), strict=True))
        write_table(folder / MATRIX, ["true", *dataset.classes], rows)
        if crowd.votes is not None:
            write_consensus(folder / CONSENSUS, selection, crowd)
        with output(folder / RESULT) as stage:
            stage.write_text(to_json(findings.result), encoding="utf-8")
        write_review(folder / REPORT, findings, dataset, matrix)
        write_findings(folder, findings)
        journal.finish()
    return findings


def _review_flags(settings: AuditSettings, dataset: Dataset) -> str:
    """Those with which `tfnoise review` finds this audit."""
    others = changed(settings, without=[Role.DATA, Role.SHAPE])
    others = {name: value for name, value in others.items() if name != "data_dir"}
    return " ".join([dataset.flags, *map(quoted, as_flags(others))])


def _summary(selection: Selection, verdict: Verdict, crowd: Crowd, score: np.ndarray) -> dict[str, Any]:
    dataset, examples, training = selection.dataset, selection.train + selection.test, len(selection.train)
    estimate, pictures, classes = verdict.estimate, verdict.pictures, dataset.classes
    agreement = float(np.mean(estimate.probabilities.argmax(axis=1) == examples.labels))
    # Several votes move the rate away from the judge's own. The interval then has its margins around both.
    rate, (low, high) = float(score[:training].mean()), estimate.interval
    shift = rate - estimate.rate
    interval = [max(0.0, min(low, low + shift, rate)), min(1.0, max(high, high + shift, rate))]
    groups, decided = pictures.copy_group, decided_in(dataset)

    def groups_across(sides: np.ndarray) -> int:
        members = np.unique(np.column_stack([groups, sides])[groups > 0], axis=0)[:, 0]
        return int(np.sum(np.bincount(members) > 1))

    return {
        "dataset": dataset.name,
        "version": dataset.version,
        "dataset_flags": dataset.flags,
        "data_dir": str(dataset.folder.parent),
        "labels": selection.label_set.name if selection.label_set else None,
        "judge": verdict.judge,
        "judge_accuracy": estimate.accuracy,
        "agreement": agreement,
        "warnings": _warnings(estimate, agreement, interval),
        "images": len(examples),
        "flagged": int(np.sum(score > FLAGGED_ABOVE)),
        "decided": int(np.isin(examples.row[score > FLAGGED_ABOVE], decided.rows[decided.labels != OPEN]).sum()),
        "estimated_noise_rate": rate,
        "noise_rate_interval": interval,
        "test_noise_rate": float(score[training:].mean()) if len(selection.test) else None,
        "careless_rate": None if crowd.careless_rate is None else min(rate, crowd.careless_rate),
        "careless_share": crowd.careless_share,
        "annotators": crowd.annotators,
        "unjudged_classes": [classes[index] for index in estimate.unjudged],
        "confused_pairs": [
            {"classes": [classes[pair.one], classes[pair.other]], "overlap": pair.overlap}
            for pair in confused_pairs(estimate.probabilities[:training], crowd.beliefs[:training])
        ],
        "outliers": int(pictures.outlier.sum()),
        "poor_quality": int(np.sum(pictures.poor_quality != "")),
        "copy_groups": len(np.unique(groups[groups > 0])),
        "copy_groups_across_splits": groups_across(np.arange(len(examples)) < training),
        "copy_groups_across_labels": groups_across(examples.labels),
    }


def _warnings(estimate: Estimate, agreement: float, interval: list[float]) -> list[str]:
    if agreement < _LEAST_AGREEMENT:
        cause = f"The judge agrees with only {agreement:.0%} of the labels"
    elif interval[1] - interval[0] > _WIDEST_INTERVAL and estimate.accuracy:
        cause = "The judge is unsure of these images"
    else:
        return []
    return [
        f"{cause}, so its own mistakes and wrong labels are hard to tell apart. Trust the ranking more than the flags "
        "and the rate. More images, or weights that suit them as --model_dir, would help."
    ]


def _write_issues(path: Path, dataset: Dataset, findings: Findings) -> None:
    """Images that were dropped before are listed as such, so that they stay dropped when this file is imported."""
    names, ids = np.array(dataset.classes, object), dataset.examples.ids
    columns = (
        ids[findings.row],
        names[findings.labels],
        names[np.where(findings.flagged, findings.suggested, findings.labels)],
        findings.score.round(8),
        findings.flagged * 1,
        np.full(len(findings.row), ""),
        findings.outlier * 1,
        (findings.poor_quality != "") * 1,
        np.where(findings.copy_group > 0, findings.copy_group.astype(object), ""),
    )
    order = np.argsort(-findings.score, kind="stable")
    rows = zip(*(column[order].tolist() for column in columns), strict=True)
    word = label_words(dataset.classes)[DROPPED]
    dropped = ((image, word, "", 0.0, 0, "", 0, 0, "") for image in sorted(np.delete(ids, findings.row)))
    write_table(path, _COLUMNS, itertools.chain(rows, dropped))
