"""Classifies image files, or scores a model on a dataset: the work of `tfnoise.predict`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from tfnoise.data.images import BadImage, ResizeRule, open_image, view
from tfnoise.data.label_sets import open_stored
from tfnoise.data.sources.folders import find_images
from tfnoise.labels.confidence import softmax
from tfnoise.labels.hierarchies import readable
from tfnoise.models.loading import Model, load_model
from tfnoise.models.scoring import FixedScorer
from tfnoise.models.subjects import dataset_for, match_classes
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import bar, say
from tfnoise.settings.probes import PredictSettings


def predict(settings: PredictSettings) -> dict[str, Any]:
    """With `paths`, a class and a confidence for each image. Without, the accuracy on a dataset."""
    files = [file for path in settings.paths for file in _image_files(Path(path).expanduser())]
    model = load_model(settings)
    return _classify(model, files, settings.skip_bad) if files else _score(model, settings)


def _image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    files = [path / name for name in find_images(path)[0]] if path.is_dir() else [path]
    if not files:
        raise UserError(f"{path} holds no images.")
    return files


def _pixels(path: Path, rule: ResizeRule) -> np.ndarray | str:
    """The image, or what is wrong with it."""
    try:
        with path.open("rb") as file:
            return rule.crop(view(open_image(file), rule))
    except (BadImage, OSError) as error:
        return str(error)


def _classify(model: Model, files: list[Path], skip_bad: bool) -> dict[str, Any]:
    scorer = FixedScorer(model.scores, model.rule, model.seen)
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


def _score(model: Model, settings: PredictSettings) -> dict[str, Any]:
    dataset = dataset_for(model, settings)
    outputs = match_classes(model, dataset)
    examples = dataset.test if settings.split == "test" else dataset.train
    if settings.labels:
        examples = open_stored(dataset, settings.labels).applied_to(examples)
    if not len(examples):
        raise UserError(
            f"Dataset {dataset.name} has no {settings.split} images. To score the others, use --split=train."
        )
    among_all, among_these = [], []
    with bar("Scoring", len(examples)) as progress:
        for scores in FixedScorer(model.scores, model.rule, model.seen).batches(examples):
            among_all.append(scores.argmax(axis=1))
            among_these.append(scores[:, outputs].argmax(axis=1))
            progress.update(len(scores))
    return {
        "dataset": dataset.name,
        "split": settings.split,
        "images": len(examples),
        "accuracy": float(np.mean(np.concatenate(among_all) == outputs[examples.labels])),
        "accuracy_among_dataset_classes": float(np.mean(np.concatenate(among_these) == examples.labels)),
    }
