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
from tfnoise.probes.mistakes import OUTPUTS, Answers, write_mistakes
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import bar, say
from tfnoise.settings.base import absolute
from tfnoise.settings.prediction import PredictSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import slug
from tfnoise.storage.outputs import require_free


def predict(settings: PredictSettings) -> dict[str, Any]:
    """With `paths`, a class and a confidence for each image. Without, how the model does on a dataset."""
    files = [file for path in settings.paths for file in _image_files(Path(path).expanduser())]
    model = load_model(settings)
    return _classify(model, files, settings) if files else _score(model, settings)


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


def _classify(model: Model, files: list[Path], settings: PredictSettings) -> dict[str, Any]:
    scorer = Scorer(model.scores, model.rule, model.seen, is_fixed=True)
    predictions = []
    bad: dict[str, str] = {}
    with ThreadPoolExecutor(joblib.cpu_count()) as pool, bar("Classifying", len(files)) as progress:
        for start in range(0, len(files), scorer.batch_size):
            batch = files[start : start + scorer.batch_size]
            read = list(zip(batch, pool.map(lambda path: _pixels(path, model.rule), batch), strict=True))
            bad |= {str(path): result for path, result in read if isinstance(result, str)}
            good = [(path, result) for path, result in read if not isinstance(result, str)]
            if good and (settings.skip_bad or not bad):  # once the command must fail, it only looks for more bad files
                chances = softmax(scorer(np.stack([pixels for _, pixels in good])))
                predictions += [
                    _prediction(path, row, model, settings.top_k) for (path, _), row in zip(good, chances, strict=True)
                ]
            progress.update(len(batch))
    names = "".join(f"\n  {path}: {problem}" for path, problem in bad.items())
    if bad and not settings.skip_bad:
        raise UserError(f"{len(bad)} files cannot be read. Add --skip_bad to leave them out.{names}")
    if bad:
        say(f"Skipped:{names}")
    return {"predictions": predictions, "skipped": list(bad)}


def _prediction(path: Path, chances: np.ndarray, model: Model, top_k: int | None) -> dict[str, Any]:
    top = [
        {"class": model.classes[one], "confidence": float(chances[one]), "name": readable(model.classes[one])}
        for one in _likeliest(chances, top_k or 1)
    ]
    return {"path": str(path), **top[0], **({"top_k": top} if top_k else {})}


def _likeliest(scores: np.ndarray, count: int) -> np.ndarray:
    """Along the last axis. Of equals the first comes first, as with `argmax`."""
    return np.argsort(-scores, kind="stable")[..., :count]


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
    given = absolute(settings.out_dir) if settings.out_dir else None
    if given:  # before the long work
        given.mkdir(parents=True, exist_ok=True)
        require_free(given / name for name in OUTPUTS)
    batches = []
    with bar("Scoring", len(examples)) as progress:
        truths = outputs[examples.labels]
        for scores in Scorer(model.scores, model.rule, model.seen, is_fixed=True).batches(examples):
            mine, truths = np.split(truths, [len(scores)])
            is_among_top = (_likeliest(scores, settings.top_k or 1) == mine[:, None]).any(axis=1)
            batches.append(
                (scores.argmax(axis=1), scores[:, outputs].argmax(axis=1), softmax(scores).max(axis=1), is_among_top)
            )
            progress.update(len(scores))
    among_all, among_these, confidence, is_among_top = map(np.concatenate, zip(*batches, strict=True))
    answers = Answers.of(examples, dataset.classes, model.classes, outputs, among_all, confidence)
    result = {
        "dataset": dataset.name,
        "split": settings.split,
        "images": len(examples),
        "left_out": left_out,
        "accuracy": float(np.mean(among_all == outputs[examples.labels])),
        "accuracy_among_dataset_classes": float(np.mean(among_these == examples.labels)),
        **({"top_k": settings.top_k, "top_k_accuracy": float(is_among_top.mean())} if settings.top_k else {}),
        **answers.by_class(),
    }
    folder = given or _default_folder(model, dataset, settings)
    try:
        return result | {"mistakes": str(write_mistakes(folder, dataset, answers, result))}
    except (OSError, UserError) as error:
        if given:
            raise
        say(f"The mistakes were not written: {error}\nGive another folder as --out_dir.")  # the scores still hold
        return result | {"mistakes": None}


def _default_folder(model: Model, dataset: Dataset, settings: PredictSettings) -> Path:
    name = slug("-".join(filter(None, ("predict", dataset.name, settings.split, settings.labels))))
    if model.run_folder:
        return model.run_folder / run_files.PROBES / name
    return absolute(f"runs/{slug(Path(str(settings.model_dir)).stem)}-{name}")
