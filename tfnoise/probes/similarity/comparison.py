"""From settings to distances by layer and class geometry: the work of `tfnoise.cca`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from tfnoise.data.dataset import Examples
from tfnoise.labels.hierarchies import built_in_wordnet, named_hierarchy
from tfnoise.labels.noise_models import read_array
from tfnoise.models.classifier import Classifier
from tfnoise.models.heads import TensorHead
from tfnoise.models.loading import load_model
from tfnoise.models.model import Model
from tfnoise.models.scoring import Scorer, batch_size_for, one_ahead, pixel_batches
from tfnoise.models.subjects import dataset_for, match_classes
from tfnoise.probes.outputs import probe_folder, record
from tfnoise.probes.similarity.geometry import ClassLayout, Geometry
from tfnoise.probes.similarity.streams import Comparison, Layers, Pair
from tfnoise.reporting import probe_figures
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError, choose, listed
from tfnoise.runtime.progress import bar, say
from tfnoise.settings.base import absolute
from tfnoise.settings.probes import ModelSettings, SimilaritySettings
from tfnoise.training.evaluation import recalibrate_batch_norm

SOFTMAX, FEATURES = "softmax", "features"
_IMAGES, _FITTING_IMAGES, _ROWS_AT_ONCE = 3600, 32, 4096


def cca(settings: SimilaritySettings) -> dict[str, Any]:
    """Each model's distance from the reference at each layer, beside chance and a randomly initialised network."""
    names = [settings.reference or "", *settings.models]
    is_array = [name.lower().endswith(".npy") for name in names]
    if any(is_array) and not (all(is_array) and settings.models):
        raise UserError("A .npy file can only be compared with other .npy files, given as --reference and --model_dir.")
    shapes: dict[str, Geometry] = {}
    if all(is_array):
        folder = probe_folder(settings.out_dir, absolute(names[1]), "cca", settings.metric, settings)
        rows, samples = _compare_arrays(names, settings)
    else:
        with ThreadPoolExecutor() as pool:
            models = list(pool.map(load_model, [settings.recast(ModelSettings, model_dir=name) for name in names]))
        subject = models[1] if len(models) == 2 else models[0]
        folder = probe_folder(settings.out_dir, subject.path, "cca", settings.metric, settings)
        rows, samples, shapes = _compare_models(models, names, settings)
    pictures = {"similarity": probe_figures.distance_by_layer(rows, settings.metric)} if rows else {}
    pictures |= {f"geometry-{names.index(name)}": shape.figure for name, shape in shapes.items()}
    result = {
        "metric": settings.metric,
        "reference": names[0],
        "samples": samples,
        "layers": rows,
        "geometry": [{"model": name, "spearman": shape.correlation} for name, shape in shapes.items()],
    }
    points = [
        (f"{key}_by_layer/{names.index(name)}", place, row[key])
        for name, mine in itertools.groupby(rows, lambda row: row["model"])
        for place, row in enumerate(mine)
        for key in ("distance", "chance", "random")
        if row[key] is not None
    ]
    if constant := [row["layer"] for row in rows if row["distance"] is None]:
        say(f"These layers are constant in one of the two networks, so they have no distance: {listed(constant)}.")
    return record(folder, "cca", settings, result, pictures, points)


def _compare_arrays(names: list[str], settings: SimilaritySettings) -> tuple[list[dict[str, Any]], int]:
    arrays = [read_array(absolute(name)) for name in names]
    for name, array in zip(names, arrays, strict=True):
        if array.ndim != 2 or min(array.shape) < 1 or len(array) != len(arrays[0]) or len(array) < 4:
            raise UserError(
                f"{name} has shape {array.shape}. Each file must be [samples, features], with the same four or more "
                "samples in the same order."
            )
    # Chance pairs each row with its neighbour, so rows that are sorted by class must be mixed.
    order = np.random.default_rng(settings.seed).permutation(len(arrays[0]))[: settings.limit]
    parts = np.array_split(order, -(-len(order) // _ROWS_AT_ONCE))
    batches = ([{FEATURES: array[rows]} for array in arrays] for rows in parts)
    first, pairs = next(batches), [Pair(FEATURES, number, FEATURES) for number in range(1, len(names))]
    found = Comparison(pairs, first, len(order), settings.metric).distances(itertools.chain([first], batches))
    return _rows(found, names), len(order)


def _compare_models(
    models: list[Model], names: list[str], settings: SimilaritySettings
) -> tuple[list[dict[str, Any]], int, dict[str, Geometry]]:
    layouts = {}
    for model in (model for model in models if model.run and settings.layers not in (None, SOFTMAX)):
        model.require_classifier("--layers")
    for number, model in enumerate(models):
        hierarchy = named_hierarchy(settings.hierarchy) if settings.hierarchy else built_in_wordnet(model.classes)
        if hierarchy and (model.classifier or len(models) == 1):
            layouts[number] = ClassLayout(model, hierarchy)
    if len(models) == 1 and not layouts:
        raise UserError("Give --model_dir to compare with the reference, or --hierarchy for its class geometry.")
    rows, samples = [], 0
    if len(models) > 1 or layouts[0].needs_images:
        dataset = dataset_for(next((model for model in models if model.run), models[0]), settings)
        examples = dataset.train.sample(settings.limit or _IMAGES, settings.seed)
        filling = {}
        for number, layout in layouts.items():
            with suppress(UserError):  # images of other classes still serve to compare layers
                if layout.needs_images:
                    filling[number] = layout, match_classes(models[number], dataset)[examples.labels]
        rows, samples = _rows(_stream(models, examples, filling, settings), names), len(examples)
    return rows, samples, {names[number]: shape for number, one in layouts.items() if (shape := one.geometry())}


def _stream(
    models: list[Model],
    examples: Examples,
    layouts: dict[int, tuple[ClassLayout, np.ndarray]],
    settings: SimilaritySettings,
) -> dict[Pair, tuple[float | None, ...]]:
    """Every network sees each image once. The randomly initialised one is the last subject."""
    size = min(batch_size_for(*model.seen) for model in models)
    compared = len(models)
    if compared > 1 and models[0].classifier:
        models = [*models, _untrained(models[0].classifier, examples[:_FITTING_IMAGES], settings.seed)]
    readers = [_reader(model) for model in models]

    def batches() -> Iterator[list[Layers]]:
        rules = list(dict.fromkeys(model.rule for model in models))
        with bar("Comparing", len(examples)) as progress:
            for index, pixels in enumerate(zip(*(pixel_batches(examples, rule, size) for rule in rules), strict=True)):
                batch = [read(pixels[rules.index(model.rule)]) for read, model in zip(readers, models, strict=True)]
                for number, (layout, outputs) in layouts.items():
                    layout.add(batch[number][FEATURES], outputs[index * size : (index + 1) * size])
                yield batch
                progress.update(len(pixels[0]))

    stream = one_ahead(batches())
    first = next(stream)
    pairs = [
        Pair(ours, number, theirs)
        for number in range(1, compared)
        for ours, theirs in _matched(list(first[0]), list(first[number]), settings.layers)
    ]
    if len(models) > compared:
        pairs += [
            Pair(layer, compared, layer, wants_chance=False)
            for layer in dict.fromkeys(pair.reference_layer for pair in pairs)
        ]
    comparison, stream = Comparison(pairs, first, len(examples), settings.metric), itertools.chain([first], stream)
    del first
    with threadpool_limits(max(1, cpu_count() // 2), "blas"):  # its idle threads spin on the networks' cores
        return comparison.distances(stream)


def _reader(model: Model) -> Callable[[np.ndarray], Layers]:
    """From uint8 pixels to each layer's output, in order, with the softmax last."""
    names: list[str] = []

    def layers(images: tf.Tensor) -> list[tf.Tensor]:
        found = model.activations(images) if model.activations else {}
        scores = model.classifier.feature_scores(found[FEATURES]) if model.classifier else model.scores(images)
        found[SOFTMAX] = tf.nn.softmax(tf.cast(scores, tf.float64))  # rounding would hide that it sums to 1
        names[:] = found  # a traced function would sort a dict's keys
        return [values if name == SOFTMAX else tf.cast(values, tf.float32) for name, values in found.items()]

    scorer = Scorer(layers, model.rule, is_fixed=True)

    def read(pixels: np.ndarray) -> Layers:
        outputs = scorer(pixels)
        return dict(zip(names, outputs, strict=True))

    return read


def _untrained(reference: Classifier, examples: Examples, seed: int) -> Model:
    """The reference's network with random weights. Its batch norms are fitted, or its outputs could saturate."""
    codebook = reference.head.codebook.numpy() if isinstance(reference.head, TensorHead) else None
    custom = reference.blueprint.custom and reference.blueprint.custom.untrained()
    classifier = Classifier(
        dataclasses.replace(reference.blueprint, custom=custom), codebook, seed + 2**31
    )  # a seed with which no run can have begun
    pixels = examples.pixels(reference.blueprint.rule)
    classifier.adapt(pixels)
    recalibrate_batch_norm(classifier, [tf.constant(pixels)])
    return Model.of(classifier)


def _matched(ours: list[str], theirs: list[str], wanted: str | None) -> list[tuple[str, str]]:
    """Layers of the same name. Keras numbers its default names as it goes, so equal lists also match by place."""
    if wanted:
        parts = (entry.strip().partition(":") for entry in wanted.split(",") if entry.strip())
        pairs = [(choose(one, ours, "layer"), choose(other or one, theirs, "layer")) for one, _, other in parts]
        if len(pairs) != len({other for _, other in pairs}) or not pairs:
            raise UserError("--layers must name each of a model's layers at most once, and at least one.")
        return pairs
    if [_kind(name) for name in ours] == [_kind(name) for name in theirs]:
        return [pair for pair in zip(ours, theirs, strict=True) if pair[0] != FEATURES]
    pairs = [(name, name) for name in ours if name in theirs and name != FEATURES]
    if len(pairs) == 1:
        say("The models have no layer names in common, so only the softmax is compared. --layers pairs others.")
    return pairs


def _kind(name: str) -> str:
    stem, _, number = name.rpartition("_")
    return stem if number.isdigit() else name


def _rows(found: dict[Pair, tuple[float | None, ...]], names: Sequence[str]) -> list[dict[str, Any]]:
    untrained = {pair.layer: values[0] for pair, values in found.items() if pair.subject == len(names)}
    return [
        {
            "model": names[pair.subject],
            "layer": pair.layer if pair.layer == pair.reference_layer else f"{pair.reference_layer}:{pair.layer}",
            "distance": values[0],
            "chance": values[1],
            "random": untrained.get(pair.reference_layer),
        }
        for pair, values in found.items()
        if pair.subject < len(names)
    ]
