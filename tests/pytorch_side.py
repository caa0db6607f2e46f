"""The PyTorch half of test_against_pytorch.py. It writes theirs.npz."""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torchvision
from torchvision import transforms

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from torch_networks import Network


def state(network, prefix):
    return {f"{prefix}/{name}": value.numpy().copy() for name, value in network.state_dict().items()}


def steps(model, rates, passes, smooth):
    if smooth:
        torch.nn.ReLU.forward = lambda self, values: torch.nn.functional.softplus(values)
    data = np.load("batches.npz")
    codebook = torch.tensor(data["codebook"]).permute(0, 3, 1, 2) if "codebook" in data else None
    torch.manual_seed(0)
    initial = Network(model, 4, None if codebook is None else data["codebook"].shape[1:])
    for module in initial.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    results = state(initial, "before")
    for name, dtype in (("float32", torch.float32), ("float64", torch.float64)):
        network, losses = copy.deepcopy(initial).to(dtype), np.zeros(3)
        optimizer = torch.optim.SGD(network.parameters(), 1, momentum=0.9, weight_decay=1e-4)
        for step, rate in enumerate(rates):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            images = torch.tensor(data["images"][step]).permute(0, 3, 1, 2).contiguous().to(dtype) / 255
            for inputs, labels in zip(
                images.chunk(passes), torch.tensor(data["labels"][step]).chunk(passes), strict=True
            ):
                if codebook is None:
                    loss = torch.nn.functional.cross_entropy(network(inputs), labels) / passes
                else:
                    loss = torch.nn.functional.smooth_l1_loss(network(inputs), codebook[labels].to(dtype)) / passes
                loss.backward()
                losses[step] += loss.item()
            optimizer.step()
        results |= state(network, name) | {"losses": losses}
    return results


@torch.no_grad()
def photos(model, weights, folder):
    network = torchvision.models.get_model(model).eval()
    network.load_state_dict(safetensors.torch.load_file(weights))
    crop = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()])
    pixels = torch.stack([image for image, _ in torchvision.datasets.ImageFolder(folder, crop)])
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    logits = torch.cat(
        [network(normalise(batch / 255).contiguous(memory_format=torch.channels_last)) for batch in pixels.split(8)]
    )
    return {"pixels": pixels[:32].permute(0, 2, 3, 1).numpy(), "logits": logits.numpy()}


@torch.no_grad()
def transformers(names, sizes):
    """Writes small ones of timm's as its Hub does, and gives their last tokens for images of each size."""
    import timm

    torch.manual_seed(0)
    results, shape = {}, {"embed_dim": 128, "num_heads": 2, "depth": 2, "num_classes": 0}
    for name in names:
        network = timm.create_model(name, img_size=112, dynamic_img_size=True, **shape).eval()
        for weight in network.parameters():  # as they start, the biases and the layers' gains would hide mistakes
            weight += 0.1 * torch.randn_like(weight)
        Path(name).mkdir()
        safetensors.torch.save_file(network.state_dict(), f"{name}/model.safetensors")
        Path(name, "config.json").write_text(json.dumps({"architecture": name}))
        for number, size in enumerate(sizes):
            images = torch.randn(2, *size, 3)
            results[f"{name}/images{number}"] = images.numpy()
            results[f"{name}/tokens{number}"] = network.forward_features(images.permute(0, 3, 1, 2)).numpy()
    return results


if __name__ == "__main__":
    task = {"steps": steps, "photos": photos, "transformers": transformers}[sys.argv[1]]
    np.savez("theirs.npz", **task(**json.loads(sys.argv[2])))
