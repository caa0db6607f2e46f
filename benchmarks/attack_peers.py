"""Other libraries' attacks, on a PyTorch copy of a run or on its exported SavedModel."""

import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Images = tuple[np.ndarray, np.ndarray]  # [N, H, W, 3] float32 and labels
BATCH = 128


def torch_copy(run: Path) -> Any:
    """The same weights and scores, channels last and with batch norms folded where PyTorch can."""
    import safetensors.torch
    import torch
    from torch_networks import Network

    about, ours = json.loads((run / "run.json").read_text()), safetensors.torch.load_file(run / "weights.safetensors")
    codebook = ours.get("head.codebook")
    network = Network(about["model"], len(about["classes"]), None if codebook is None else codebook.shape[1:])
    for name, value in network.state_dict().items():
        if value.ndim:
            stored = ours[name.removeprefix("backbone.").replace("_bn.", ".bn.")]
            order = (2, 3, 0, 1) if name.startswith("head.") else (3, 2, 0, 1)
            value.copy_(stored.permute(order) if stored.ndim == 4 else stored.t())
    network.eval().requires_grad_(False)
    for block in (module for name, module in network.backbone.named_children() if name.startswith("block")):
        block.conv2, block.bn2 = torch.nn.utils.fuse_conv_bn_eval(block.conv2, block.bn2), torch.nn.Identity()

    class Scores(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network.to(memory_format=torch.channels_last)

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            images = (images - ours["pixel_mean"][:, None, None]) / ours["pixel_std"][:, None, None]
            outputs = self.network(images.contiguous(memory_format=torch.channels_last))
            if codebook is not None:
                labels = codebook.permute(0, 3, 1, 2).flatten(1)
                labels, outputs = labels - labels.mean(0), outputs.flatten(1) - labels.mean(0)
                lengths = labels.square().sum(1)
                outputs = (2 * outputs @ labels.T - lengths) / lengths.mean()
            return outputs * ours["score_scale"]

    return Scores().eval()


def autoattack(run: Path, data: Images, scores: np.ndarray, epsilons: list[float]) -> list[tuple[int, float]]:
    """How many images stand, and the seconds, at each ε. As `auto` does, it skips what a smaller ε broke."""
    import torch
    from pyautoattack import AutoAttack

    logging.disable(logging.WARNING)
    model, images, labels = (
        torch_copy(run),
        torch.tensor(data[0]).permute(0, 3, 1, 2).contiguous(),
        torch.tensor(data[1]),
    )
    np.testing.assert_allclose(model(images), scores, atol=2e-3)
    results = []
    for epsilon in epsilons:
        started = time.perf_counter()
        attack = AutoAttack(model, eps=epsilon, seed=0)
        attacked = attack.run_standard_evaluation(images, labels, batch_size=BATCH)[0]
        stands = model(attacked).argmax(1) == labels
        images, labels = images[stands], labels[stands]
        results.append((len(labels), time.perf_counter() - started))
    return results


def foolbox(run: Path, data: Images, framework: str, name: str, epsilon: float, **options: Any) -> Callable[[], Any]:
    """A function that returns the attacked images."""
    import foolbox

    attack = getattr(foolbox.attacks, name)(**options)
    if framework == "torch":
        import torch

        model = foolbox.PyTorchModel(torch_copy(run), (0, 1))
        images, labels = torch.tensor(data[0]).permute(0, 3, 1, 2), torch.tensor(data[1])
        return lambda: attack(model, images, labels, epsilons=epsilon)[1].permute(0, 2, 3, 1).numpy()
    from tfnoise.runtime.backend import tf

    served = tf.saved_model.load(str(run / "saved_model"))
    exported = foolbox.TensorFlowModel(lambda batch: served.serve(batch), (0, 1))
    return lambda: attack(exported, *map(tf.constant, data), epsilons=epsilon)[1].numpy()


def art_pgd(run: Path, data: Images, framework: str, epsilon: float, steps: int) -> Callable[[], Any]:
    if framework == "torch":
        import torch
        from art.estimators.classification import PyTorchClassifier

        images = data[0].transpose(0, 3, 1, 2)
        model = PyTorchClassifier(
            torch_copy(run), torch.nn.CrossEntropyLoss(), images.shape[1:], 10, clip_values=(0, 1)
        )
    else:
        from tfnoise.runtime.backend import keras, tf  # isort: skip
        from art.estimators.classification import TensorFlowV2Classifier

        served, images = tf.saved_model.load(str(run / "saved_model")), data[0]
        loss = keras.losses.CategoricalCrossentropy(from_logits=True)
        model = TensorFlowV2Classifier(
            lambda batch, training=False: served.serve(batch), 10, images.shape[1:], loss, clip_values=(0, 1)
        )
    from art.attacks.evasion import ProjectedGradientDescent

    attack = ProjectedGradientDescent(
        model,
        eps=epsilon,
        eps_step=2.5 * epsilon / steps,
        max_iter=steps,
        num_random_init=1,
        batch_size=BATCH,
        verbose=False,
    )
    return lambda: attack.generate(images, data[1])
