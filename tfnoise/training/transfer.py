"""A new head for a trained backbone: the work of `tfnoise.transfer`."""

import dataclasses
import hashlib
from typing import Any

from tfnoise.data.mirroring import flips
from tfnoise.data.overlap import Seen, seen_by, unseen_test_images
from tfnoise.data.selection import Selection
from tfnoise.models.adapting import transferred
from tfnoise.models.classifier import Blueprint
from tfnoise.models.loading import load_backbone
from tfnoise.models.model import Model
from tfnoise.models.subjects import dataset_for
from tfnoise.runtime.progress import say
from tfnoise.settings.base import DINOV2_WEIGHTS
from tfnoise.settings.choices import MODES
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.settings.probes import ModelSettings
from tfnoise.settings.training import TransferSettings
from tfnoise.training.devices import Devices, choose_devices
from tfnoise.training.resuming import trainer_for
from tfnoise.training.run import make_run
from tfnoise.training.trainer import Start, Trainer


def transfer(settings: TransferSettings) -> dict[str, Any]:
    """Makes an ordinary run from a run, pretrained weights or a Keras model. Returns what `metrics.json` holds."""
    devices = choose_devices(settings.precision, settings.xla)

    def opened(settings: TransferSettings, size: tuple[int, int] = (0, 0)) -> Model:
        return load_backbone(settings.recast(ModelSettings), *size, "Transfer")

    # A plug-in is made for the dataset's size. Any other model that is named is opened first, so that a mistake is
    # found before baking.
    model = opened(settings) if settings.model_dir and not PlugIn.of(settings.model_dir) else None
    if model and model.run and not (settings.source or settings.dataset):
        own = dataset_for(model, settings)
        settings = dataclasses.replace(settings, dataset=f"{own.name}@{own.version}", data_dir=str(own.folder.parent))

    def build(settings: TransferSettings, selection: Selection) -> Trainer:
        defaults = {"model_dir": settings.model_dir or DINOV2_WEIGHTS, "balanced": settings.balanced is not False}
        settings = settings.recast(TransferSettings, **defaults)
        size = Blueprint("", (), selection.dataset.rule, network_size=settings.network_size).seen
        return _trainer(settings, selection, devices, model or opened(settings, size))

    return make_run(trainer_for(settings, build))


def _trainer(settings: TransferSettings, selection: Selection, devices: Devices, model: Model) -> Trainer:
    source, dataset = model.require_classifier("Transfer"), selection.dataset
    is_frozen, is_new = settings.mode == "features", settings.mode == "scratch"
    # Features are of the images as they are, so there is nothing to decide about mirroring.
    settings = dataclasses.replace(
        settings, flip=(is_frozen and settings.flip is None) or flips(settings.flip, dataset)
    )
    blueprint, digest = transferred(source.blueprint, dataset, settings.network_size, is_frozen), hashlib.sha256()
    if is_new and blueprint.custom:
        blueprint = dataclasses.replace(blueprint, custom=blueprint.custom.untrained())
    for _, weight in sorted(source.backbone_weights().items()):
        digest.update(weight.numpy().tobytes())

    seen = seen_by(model.path, settings.data_folders).by_backbone if model.run and not is_new else Seen()
    test, is_seen = unseen_test_images(seen, dataset, selection.test), seen.mask(dataset, selection.validation)
    if is_seen.any():
        say(f"Left out {is_seen.sum():,} validation images, as the model trained on those pictures.")
    left_out = len(selection.test) - len(test) if seen.is_whole else None
    selection = dataclasses.replace(selection, test=test, validation=selection.validation[~is_seen])
    start = Start(None if is_new else source, is_frozen, digest.hexdigest()[:16], seen, left_out)
    return Trainer(settings, selection, devices, blueprint, MODES[settings.mode], start, bool(settings.balanced))
