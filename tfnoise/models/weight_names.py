"""From the names and layouts in which others store weights to ours, which are timm's names in TensorFlow's layout."""

import re
from collections.abc import Sequence

import numpy as np

Weights = dict[str, np.ndarray]

_CONVOLUTIONAL = (
    (r"^(fc|classifier|classifier\.6|head\.fc)\.(?=weight|bias)", "head.output."),
    (r"^pre_logits\.fc1", "classifier.0"),
    (r"^pre_logits\.fc2", "classifier.3"),
)
_TRANSFORMERS = (  # the library's DINOv2
    (r"^(dinov2\.)?embeddings\.", ""),
    (r"^patch_embeddings\.projection", "patch_embed.proj"),
    (r"^position_embeddings", "pos_embed"),
    (r"^(dinov2\.)?encoder\.layer", "blocks"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^(dinov2\.)?layernorm", "norm"),
)
_OPEN_CLIP = (
    (r"^visual\.conv1", "patch_embed.proj"),
    (r"^visual\.class_embedding", "cls_token"),
    (r"^visual\.positional_embedding", "pos_embed"),
    (r"^visual\.ln_pre", "norm_pre"),
    (r"^visual\.ln_post", "norm"),
    (r"^visual\.transformer\.resblocks", "blocks"),
    (r"\.ln_(\d)", r".norm\1"),
    (r"in_proj_", "qkv."),
    (r"out_proj", "proj"),
    (r"c_fc", "fc1"),
    (r"c_proj", "fc2"),
)


def from_torch(state: Weights) -> Weights:
    """A convolutional network's. PyTorch puts a kernel's outputs first; TensorFlow puts them last."""
    flat = {  # timm keeps VGG's dense layers as convolutions
        name: value.reshape(len(value), -1) if name.startswith("pre_logits") and value.ndim == 4 else value
        for name, value in state.items()
    }
    return {name: _outputs_last(value) for name, value in _renamed(flat, _CONVOLUTIONAL).items()}


def transformer_from_torch(state: Weights) -> Weights:
    """From timm, OpenCLIP or the transformers library."""
    state = _renamed(state, (*_TRANSFORMERS, *_OPEN_CLIP, (r"^head\.", "head.output.")))
    for name in [name for name in state if ".attention.attention.query." in name]:
        parts = [state[name.replace("query", part)] for part in ("query", "key", "value")]
        state[name.replace("attention.attention.query", "attn.qkv")] = np.concatenate(parts)
    weights = {name: _outputs_last(value) for name, value in state.items()}
    width = len(state["patch_embed.proj.weight"])
    return (
        {"patch_embed.proj.bias": np.zeros(width)}  # CLIP has none
        | weights
        | {
            "patch_embed.proj.weight": weights["patch_embed.proj.weight"].reshape(-1, width),
            "cls_token": state["cls_token"].ravel(),
            "pos_embed": state["pos_embed"].reshape(-1, width),
        }
    )


def _renamed(state: Weights, rules: Sequence[tuple[str, str]]) -> Weights:
    def renamed(name: str) -> str:
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        return name

    return {renamed(name): value for name, value in state.items()}


def _outputs_last(value: np.ndarray) -> np.ndarray:
    return value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
