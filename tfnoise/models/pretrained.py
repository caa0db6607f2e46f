"""ImageNet weights in torchvision's format, from the Hugging Face Hub or a folder, in our networks."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from tfnoise.data.images import ResizeRule
from tfnoise.labels.hierarchies import imagenet_names
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.runs import has_hole
from tfnoise.runtime.errors import UserError, listed

PREFIX = "hf:"
WEIGHTS, CONFIG = "model.safetensors", "config.json"
_ARCHITECTURES = {"resnet50": "resnet50", "densenet121": "densenet121", "vgg19": "vgg19_imagenet"}
_RENAMED = {
    "fc": "head.output",
    "classifier": "head.output",
    "classifier.6": "head.output",
    "head.fc": "head.output",
    "pre_logits.fc1": "classifier.0",  # timm keeps VGG's dense layers as convolutions
    "pre_logits.fc2": "classifier.3",
}
_DEFAULTS = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "interpolation": "bilinear",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def download(name: str) -> Path:
    """The folder of a Hub model: from the cache if it is there, so that a model once used works offline."""
    import huggingface_hub

    def fetch(file: str) -> Path:
        cached = huggingface_hub.try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, file, etag_timeout=8))

    try:
        _architecture(fetch(CONFIG))  # before the long download
        return fetch(WEIGHTS).parent
    except UserError:
        raise
    except Exception as error:  # the client's errors share no base class, and the remedy is the same
        raise UserError(
            f"Could not download {PREFIX}{name}. {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}\n"
            f"To use a local copy, give a folder with its {CONFIG} and {WEIGHTS} as --model_dir."
        ) from error


def load_pretrained(folder: Path) -> Classifier:
    model, config = _architecture(folder / CONFIG)
    _, height, width = config["input_size"]
    rule = ResizeRule(height, width, config["crop_pct"], config["interpolation"])
    try:
        weights = from_torch(safetensors.numpy.load_file(folder / WEIGHTS))
    except safetensors.SafetensorError as error:
        raise UserError(f"{folder / WEIGHTS} is damaged ({error}). Download it again.") from error
    if has_hole(weights):
        raise UserError(f"{folder / WEIGHTS} is damaged (a stretch of it is blank). Download it again.")
    weights |= {
        "pixel_mean": np.array(config["mean"]),
        "pixel_std": np.array(config["std"]),
        "score_scale": np.ones(()),
    }
    return Classifier.from_weights(Blueprint(model, tuple(imagenet_names()), rule), weights)


def from_torch(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """PyTorch puts a kernel's outputs first; TensorFlow puts them last."""
    weights = {}
    for name, value in state.items():
        layer, _, kind = name.rpartition(".")
        if layer.startswith("pre_logits") and value.ndim == 4:
            value = value.reshape(len(value), -1)
        weights[f"{_RENAMED.get(layer, layer)}.{kind}"] = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
    return weights


def _architecture(path: Path) -> tuple[str, dict]:
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error
    if config.get("architecture") not in _ARCHITECTURES:
        raise UserError(
            f"{path} describes {config.get('architecture') or 'a model that is not from timm'}. The weights that can "
            f"be loaded are timm's {listed(_ARCHITECTURES)}, such as {PREFIX}timm/resnet50.tv_in1k."
        )
    return _ARCHITECTURES[config["architecture"]], _DEFAULTS | config.get("pretrained_cfg", {})
