"""Judges' scores, wrong labels and small transformers, for the tests of the audit."""

import json

import numpy as np
import safetensors.numpy

from tfnoise.checks.confidence import softmax
from tfnoise.labels.noise import cluster_matrix, corrupt

CLUSTERS = np.arange(20).reshape(4, 5).tolist()


def judged(count, seed, classes=20):
    """Scores of a calibrated judge that is right about 70% of the time and confuses a cluster's classes most."""
    random = np.random.default_rng(seed)
    centres = random.integers(classes, size=count)
    scores = random.normal(size=(count, classes)) + 2 * (np.arange(classes) // 5 == centres[:, None] // 5)
    scores[np.arange(count), centres] += random.uniform(0, 8, count)
    return scores, (softmax(scores).cumsum(axis=1) < random.random((count, 1))).sum(axis=1)


def noisy(truth, clusters, rate):
    return corrupt(np.arange(len(truth)).astype(str), truth, cluster_matrix(clusters, rate), 0)


def write_dinov2(folder, width=64, depth=2, patch=14, grid=3):
    """Random weights, with the names and the config of the transformers library."""
    random, shapes = np.random.default_rng(0), {"layernorm.weight": (width,), "layernorm.bias": (width,)}
    shapes |= {"embeddings.cls_token": (1, 1, width), "embeddings.position_embeddings": (1, 1 + grid**2, width)}
    layers = {"embeddings.patch_embeddings.projection": (width, 3, patch, patch)}
    for block in (f"encoder.layer.{number}" for number in range(depth)):
        parts = ("attention.query", "attention.key", "attention.value", "output.dense")
        layers |= {f"{block}.attention.{part}": (width, width) for part in parts}
        layers |= {f"{block}.mlp.fc1": (4 * width, width), f"{block}.mlp.fc2": (width, 4 * width)}
        layers |= {f"{block}.norm1": (width,), f"{block}.norm2": (width,)}
        shapes |= {f"{block}.layer_scale{number}.lambda1": (width,) for number in (1, 2)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {name: random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f4") for name, shape in shapes.items()}
    folder.mkdir()
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config = {"model_type": "dinov2", "hidden_size": width, "num_attention_heads": width // 64}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
