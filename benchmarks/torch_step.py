"""A saved step's work in tuned PyTorch: channels last, 16 bits, fused optimisers, and one batch on the device."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from saved_step import SavedStep
from torch_networks import Network

_ON_GPU = torch.cuda.is_available()
_DEVICE = "cuda" if _ON_GPU else "cpu"


class TorchStep:
    def __init__(self, saved: SavedStep, images: np.ndarray, labels: np.ndarray, rate: float) -> None:
        torch.backends.cudnn.benchmark = True
        about, values, codebook = saved.about, saved.variables, saved.variables.get("head.codebook")
        self._network = Network(about["model"], about["classes"], None if codebook is None else codebook.shape[1:])
        for name, weight in self._network.state_dict().items():
            if "num_batches" not in name:
                weight.copy_(_in_torch_layout(name, values[_our_name(name)]))
        self._network.to(_DEVICE, memory_format=torch.channels_last)
        self._mean, self._std = values["pixel_mean"], values["pixel_std"]
        self._images, self._labels = self._standardised(images), torch.tensor(labels, device=_DEVICE)
        self._codebook = None if codebook is None else _channels_first(codebook)
        self._smoothing, self._dtype, self._rate = about["label_smoothing"], getattr(torch, about["precision"]), rate
        self._optimizers, self._muon = self._optimizers_for(about["rules"])
        self.eager = functools.partial(self._step, self._loss, self._apply_muon)
        self.compiled = functools.partial(self._step, torch.compile(self._loss), torch.compile(self._apply_muon))

    def in_a_graph(self) -> Callable[[], torch.Tensor]:
        """The whole compiled step, with no Python left in it."""
        if not _ON_GPU:
            return self.compiled
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self.compiled()
        with torch.cuda.graph(graph, stream=stream):
            loss = self.compiled()
        return lambda: graph.replay() or loss

    def on_batch(self, images: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
        """A step on another batch. Returns its loss and accuracy."""
        self._images, self._labels, outputs = self._standardised(images), torch.tensor(labels, device=_DEVICE), []
        with self._network.train().register_forward_hook(lambda *arguments: outputs.append(arguments[-1].detach())):
            loss = self.eager()
        return float(loss), float(np.mean(self._scores_of(outputs[0]).argmax(axis=1) == labels))

    @torch.no_grad()
    def scores(self, images: np.ndarray) -> np.ndarray:
        return self._scores_of(self._network.eval()(self._standardised(images)))

    def _scores_of(self, outputs: torch.Tensor) -> np.ndarray:
        if self._codebook is not None:
            outputs = -torch.cdist(outputs.flatten(1), self._codebook.flatten(1))
        return outputs.cpu().numpy()

    def _standardised(self, images: np.ndarray) -> torch.Tensor:
        return _channels_first((images.astype(np.float32) / 255 - self._mean) / self._std)

    def _optimizers_for(self, rules: dict[str, Any]) -> tuple[list[torch.optim.Optimizer], list[tuple[Any, ...]]]:
        groups: dict[str, list[torch.Tensor]] = {}
        makers, muon = {}, []
        for name, weight in self._network.named_parameters():
            kind, rule = rules.get(_our_name(name), (None, {}))
            if kind == "Muon":
                muon.append((weight, torch.zeros_like(weight), int(name.startswith("head.")), rule))
            elif kind:
                groups.setdefault(key := f"{kind} {rule}", []).append(weight)
                makers[key] = functools.partial(_sgd if kind == "SGD" else _adam, rate=self._rate, **rule)
        return [makers[key](weights) for key, weights in groups.items()], muon

    def _loss(self) -> torch.Tensor:
        with torch.autocast(_DEVICE, self._dtype, enabled=self._dtype != torch.float32, cache_enabled=False):
            outputs = self._network(self._images).float()
        if self._codebook is None:
            return torch.nn.functional.cross_entropy(outputs, self._labels, label_smoothing=self._smoothing)
        return torch.nn.functional.smooth_l1_loss(outputs, self._codebook[self._labels])

    def _step(self, measure: Callable[[], torch.Tensor], apply_muon: Callable[[], None]) -> torch.Tensor:
        self._network.zero_grad()
        (loss := measure()).backward()
        for optimizer in self._optimizers:
            optimizer.step()
        if self._muon:
            apply_muon()
        return loss.detach()

    @torch.no_grad()
    def _apply_muon(self) -> None:
        """The iteration is on the matrix itself, as Jordan et al. 2024 give it."""
        for weight, velocity, output_axis, rule in self._muon:
            velocity.mul_(rule["momentum"]).add_(weight.grad)
            direction = (weight.grad + rule["momentum"] * velocity).transpose(0, output_axis)
            matrix = direction.flatten(1) / direction.norm()
            is_tall = matrix.shape[0] > matrix.shape[1]
            matrix = matrix.T if is_tall else matrix
            for _ in range(rule["iterations"]):
                gram = matrix @ matrix.T
                matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.7750 * gram) @ matrix
            norm, size = weight.norm(), self._rate * rule["factor"] / len(matrix) ** 0.5
            weight -= (matrix.T if is_tall else matrix).reshape(direction.shape).transpose(0, output_axis) * size * norm
            weight *= norm / weight.norm()


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _sgd(weights: list[torch.Tensor], rate: float, momentum: float, decay: float) -> torch.optim.Optimizer:
    return torch.optim.SGD(weights, rate, momentum, weight_decay=decay, fused=True)


def _adam(weights: list[torch.Tensor], rate: float, factor: float, beta1: float, beta2: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(weights, rate * factor, (beta1, beta2), fused=True, capturable=_ON_GPU)


def _our_name(name: str) -> str:
    return name.removeprefix("backbone.").replace("_bn.", ".bn.")


def _in_torch_layout(name: str, value: np.ndarray) -> torch.Tensor:
    if value.ndim == 4:  # the head's convolutions are transposed ones, which have their inputs first
        return torch.tensor(value).permute(*((2, 3) if name.startswith("head.") else (3, 2)), 0, 1)
    return torch.tensor(value.T)


def _channels_first(maps: np.ndarray) -> torch.Tensor:
    return torch.tensor(maps, device=_DEVICE).permute(0, 3, 1, 2)
