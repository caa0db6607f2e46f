"""Pretrained weights, from the Hugging Face Hub or a folder, in our networks."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tfnoise.data.images import ResizeRule
from tfnoise.labels.hierarchies import imagenet_names
from tfnoise.models.backbones.vit import HEAD_WIDTH, Shape
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.runs import has_hole
from tfnoise.models.weight_names import Weights, from_torch, transformer_from_torch
from tfnoise.runtime.errors import UserError, listed
from tfnoise.settings.base import DINOV2_WEIGHTS, IMAGENET_WEIGHTS
from tfnoise.settings.choices import IMAGENET_RESNETS

PREFIX = "hf:"
WEIGHTS, CLIP_WEIGHTS, CONFIG = "model.safetensors", "open_clip_model.safetensors", "config.json"
_CONVOLUTIONAL = {name: name for name in (*IMAGENET_RESNETS, "densenet121")} | {"vgg19": "vgg19_imagenet"}
_TRANSFORMER = re.compile(r"dinov2|vit_(small|base|large)_patch\d+_(dinov2|clip_(quickgelu_)?\d+)")
_TRANSFORMER_SIDE = 224  # DINOv2's weights name 518 px, which costs eight times as much
_DEFAULTS: dict[str, Any] = {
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
        config = _read_config(fetch(CONFIG))  # before the long download
        return fetch(CLIP_WEIGHTS if _is_image_tower(config) else WEIGHTS).parent
    except UserError:
        raise
    except Exception as error:  # the client's errors share no base class, and the remedy is the same
        raise UserError(
            f"Could not download {PREFIX}{name}. {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}\n"
            f"To use a local copy, give a folder with its {CONFIG} and {WEIGHTS} as --model_dir."
        ) from error


def weights_in(folder: Path) -> Path | None:
    return next((folder / name for name in (WEIGHTS, CLIP_WEIGHTS) if (folder / name).exists()), None)


def load_pretrained(path: Path) -> Classifier:
    """From a file of weights, with its config beside it. A model without a head has no classes."""
    config = _read_config(path.with_name(CONFIG))
    try:
        state = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error
    if (model := config["architecture"]) in _CONVOLUTIONAL:
        model, weights, shape = _CONVOLUTIONAL[model], from_torch(state), None
    else:
        try:
            shape = _shape(config, weights := transformer_from_torch(state))
        except KeyError as error:
            raise UserError(f"The weights in {path} do not fit a {model}: {error} is missing.") from error
    if has_hole({name: value for name, value in weights.items() if "token" not in name}):
        raise UserError(f"{path} is damaged (a stretch of it is blank). Download it again.")
    outputs = 0 if _is_image_tower(config) else len(weights.get("head.output.bias", ()))
    blueprint = Blueprint(model, _classes(config, outputs), _rule(config), transformer=shape)
    weights |= {
        "pixel_mean": np.array(config["mean"]),
        "pixel_std": np.array(config["std"]),
        "score_scale": np.ones(()),
    }
    return Classifier.from_weights(blueprint, weights)


def _read_config(path: Path) -> dict[str, Any]:
    """timm's `pretrained_cfg` is merged into the rest."""
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error
    name = config.get("architecture") or config.get("model_type") or "an unknown model"
    is_odd = config.get("use_swiglu_ffn") or config.get("hidden_size", HEAD_WIDTH) != HEAD_WIDTH * config.get(
        "num_attention_heads", 1
    )
    if is_odd or not (name in _CONVOLUTIONAL or _TRANSFORMER.fullmatch(name)):
        raise UserError(
            f"{path} describes {f'a form of {name}' if is_odd else name}, which cannot be loaded. These can: small, "
            f"base and large DINOv2 without registers, such as {DINOV2_WEIGHTS}; timm's base and large CLIP; "
            f"and timm's {listed(_CONVOLUTIONAL, len(_CONVOLUTIONAL))}, such as {IMAGENET_WEIGHTS}."
        )
    return _DEFAULTS | config.get("pretrained_cfg", {}) | config | {"architecture": name}


def _is_image_tower(config: dict[str, Any]) -> bool:
    """CLIP's last layer gives an embedding, unless it was fine-tuned, which timm's tags say."""
    return "_clip_" in config["architecture"] and "_ft" not in config.get("tag", "")


def _shape(config: dict[str, Any], weights: Weights) -> Shape:
    family, (inputs, width) = "dinov2", weights["patch_embed.proj.weight"].shape
    if "_clip_" in config["architecture"]:  # OpenAI trained with the quick form, though timm's name does not say so
        family = "clip_quickgelu" if "quickgelu" in config["architecture"] or config.get("tag") == "openai" else "clip"
    depth = sum(name.endswith(".attn.qkv.weight") and name.startswith("blocks.") for name in weights)
    return Shape(family, width, depth, math.isqrt(inputs // 3), math.isqrt(len(weights["pos_embed"]) - 1))


def _rule(config: dict[str, Any]) -> ResizeRule:
    """timm's published accuracies are at the test size, where there is one."""
    _, height, width = config.get("test_input_size") or config["input_size"]
    if "dinov2" in config["architecture"]:
        return ResizeRule(_TRANSFORMER_SIDE, _TRANSFORMER_SIDE, _DEFAULTS["crop_pct"], "bicubic")
    return ResizeRule(height, width, config.get("test_crop_pct") or config["crop_pct"], config["interpolation"])


def _classes(config: dict[str, Any], outputs: int) -> tuple[str, ...]:
    names = config.get("label_names") or (imagenet_names() if outputs == len(imagenet_names()) else range(outputs))
    if outputs and len(names) != outputs:
        raise UserError(f"The model has {outputs} outputs, but its {CONFIG} has {len(names)} label_names.")
    return tuple(map(str, names))[:outputs]
