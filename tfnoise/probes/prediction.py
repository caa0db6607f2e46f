"""Classifies image files, or scores a model on a dataset: the work of `tfnoise.predict`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from tfnoise.checks.confidence import softmax
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.encoding import Unreadable, decode, encode
from tfnoise.data.images import ResizeRule
from tfnoise.data.label_lookup import named_labels
from tfnoise.data.overlap import seen_by
from tfnoise.data.sources.folders import contents_of
from tfnoise.labels.hierarchies import readable
from tfnoise.models.loading import load_model
from tfnoise.models.model import Model
from tfnoise.models.scoring import Scorer
from tfnoise.models.subjects import dataset_for, images_to_score, match_classes
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import bar, say
from tfnoise.settings.prediction import PredictSettings


def predict(settings: PredictSettings) -> dict[str, Any]:
    """With `paths`, a class and a confidence for each image. Without, the accuracy on a dataset."""
    files = [file for path in settings.paths for file in _image_files(Path(path).expanduser())]
    model = load_model(settings)
    return _classify(model, files, settings.skip_bad) if files else _score(model, settings)


def _image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    files = [path / name for name in contents_of(path).images] if path.is_dir() else [path]
    if not files:
        raise UserError(f"{path} holds no images.")
    return files


def _pixels(path: Path, rule: ResizeRule) -> np.ndarray | str:
    """The image as a dataset would hold it, or what is wrong with it."""
    encoded = encode(str(path), rule)
    return encoded.problem if isinstance(encoded, Unreadable) else rule.crop(decode(encoded.image, rule))


def _classify(model: Model, files: list[Path], skip_bad: bool) -> dict[str, Any]:
    scorer = Scorer(model.scores, model.rule, model.seen, is_fixed=True)
    predictions = []
    bad: dict[str, str] = {}
    with ThreadPoolExecutor(joblib.cpu_count()) as pool, bar("Classifying", len(files)) as progress:
        for start in range(0, len(files), scorer.batch_size):
            batch = files[start : start + scorer.batch_size]
            read = list(zip(batch, pool.map(lambda path: _pixels(path, model.rule), batch), strict=True))
            bad |= {str(path): result for path, result in read if isinstance(result, str)}
            good = [(path, result) for path, result in read if not isinstance(result, str)]
            if good and (skip_bad or not bad):  # once the command must fail, it only looks for more bad files
                chances = softmax(scorer(np.stack([pixels for _, pixels in good])))
                predictions += [_prediction(path, row, model) for (path, _), row in zip(good, chances, strict=True)]
            progress.update(len(batch))
    names = "".join(f"\n  {path}: {problem}" for path, problem in bad.items())
    if bad and not skip_bad:
        raise UserError(f"{len(bad)} files cannot be read. Add --skip_bad to leave them out.{names}")
    if bad:
        say(f"Skipped:{names}")
    return {"predictions": predictions, "skipped": list(bad)}


def _prediction(path: Path, chances: np.ndarray, model: Model) -> dict[str, Any]:
    name = model.classes[chances.argmax()]
    return {"path": str(path), "class": name, "confidence": float(chances.max()), "name": readable(name)}


def _training_images(model: Model, dataset: Dataset, settings: PredictSettings) -> Examples:
    label_set = named_labels(dataset, settings.labels) if settings.labels else None
    examples = label_set.applied_to(dataset.train) if label_set else dataset.train
    if not len(examples):
        raise UserError(f"Label set {settings.labels} drops every training image.")
    if model.run_folder and (count := seen_by(model.run_folder, settings.data_folders).mask(dataset, examples).sum()):
        say(f"The model trained on {count:,} of these {len(examples):,} pictures, so this is no test accuracy.")
    return examples


def _score(model: Model, settings: PredictSettings) -> dict[str, Any]:
    dataset = dataset_for(model, settings)
    outputs = match_classes(model, dataset)
    if settings.split == "test":
        examples, left_out = images_to_score(model, dataset, settings.labels, settings.data_folders)
    else:
        examples, left_out = _training_images(model, dataset, settings), 0
    among_all, among_these = [], []
    with bar("Scoring", len(examples)) as progress:
        for scores in Scorer(model.scores, model.rule, model.seen, is_fixed=True).batches(examples):
            among_all.append(scores.argmax(axis=1))
            among_these.append(scores[:, outputs].argmax(axis=1))
            progress.update(len(scores))
    return {
        "dataset": dataset.name,
        "split": settings.split,
        "images": len(examples),
        "left_out": left_out,
        "accuracy": float(np.mean(np.concatenate(among_all) == outputs[examples.labels])),
        "accuracy_among_dataset_classes": float(np.mean(np.concatenate(among_these) == examples.labels)),
    }
