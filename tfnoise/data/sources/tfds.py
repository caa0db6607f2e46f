"""Image classification sets from TensorFlow Datasets."""

import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from tfnoise.data.sources.entries import Entry, Source
from tfnoise.runtime.errors import UserError, choose

PREFIX = "tfds:"
_TIMEOUT_SECONDS = (5, 15)  # to connect, and for any silence after that


def read_tfds(name: str) -> Source:
    from tfnoise.runtime.backend import tf  # noqa: I001 - first, so that TFDS finds it loaded quietly
    import tensorflow_datasets as tfds

    with _impatient():
        builder = _prepared(tfds, name)
    info = builder.info
    image_key, label_key = _keys(tfds, info)
    classes = list(info.features[label_key].names)

    def examples(split: str) -> Iterator[dict[str, Any]]:
        decoders, config = {image_key: tfds.decode.SkipDecoding()}, tfds.ReadConfig(try_autocache=False)
        records = builder.as_dataset(split=split, decoders=decoders, read_config=config)
        wanted = records.map(
            lambda example: {key: example[key] for key in (image_key, label_key, "id") if key in example}
        )
        return wanted.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()

    # Some test splits are published without labels, which TFDS marks -1.
    labelled = [split for split in map(str, info.splits) if next(examples(split), {label_key: -1})[label_key] >= 0]
    if not labelled:
        raise UserError(f"{PREFIX}{name} has no labelled images.")
    train = "train" if "train" in labelled else labelled[0]
    test = next((split for split in ("test", "validation", "val") if split in labelled and split != train), None)
    ours = {train: "train", test: "test"} if test else {train: None}

    def entries() -> Iterator[Entry]:
        for split, our_split in ours.items():
            for position, example in enumerate(examples(split)):
                # TFDS shuffles, but keeps CIFAR's original index, by which label sets such as CIFAR-10N go.
                index = int(example["id"].split(b"_")[1]) if info.name in ("cifar10", "cifar100") else position
                if example[label_key] >= 0:
                    image_id = f"test/{index}" if our_split == "test" else str(index)
                    yield Entry(image_id, int(example[label_key]), our_split, example[image_key])

    return Source(classes, entries(), sum(info.splits[split].num_examples for split in ours), [])


def _prepared(tfds: Any, name: str) -> Any:
    try:
        builder = tfds.builder(name)
    except tfds.core.DatasetNotFoundError as error:
        choose(name, tfds.list_builders(with_community_datasets=False), "TFDS dataset")
        raise UserError(f"TFDS names are in lower case: use {PREFIX}{name.lower()}.") from error
    except ValueError as error:
        raise UserError(f"TFDS does not know {name!r}: {error}") from error
    _keys(tfds, builder.info)
    try:
        with redirect_stdout(sys.stderr):
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:  # builders fail in many ways, and the remedy is the same
        raise UserError(
            f"Could not download {PREFIX}{name}. {type(error).__name__}: {str(error).strip()[:500]}\n"
            "To use a local copy, give its folder or archive, as in --source=/path/to/cifar-10-batches-bin."
        ) from error
    return builder


def _keys(tfds: Any, info: Any) -> tuple[str, str]:
    """The features that hold the image and its class."""
    preferred = [key for key in info.supervised_keys or () if isinstance(key, str)]
    order = [*preferred, "image", "label", *info.features.keys()]
    keys = [
        next((key for key in order if key in info.features and isinstance(info.features[key], kind)), "")
        for kind in (tfds.features.Image, tfds.features.ClassLabel)
    ]
    if not all(keys):
        raise UserError(f"{PREFIX}{info.name} is not an image classification set: it lacks an image or a class.")
    return keys[0], keys[1]


@contextmanager
def _impatient() -> Iterator[None]:
    """TFDS has no setting for these: it would retry for minutes, wait for ever, and may ask its cloud bucket."""
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils

    for noisy in ("absl", "urllib3"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    changes = [
        (downloader, "MAX_RETRIES", 0),
        (
            downloader,
            "_open_with_requests",
            functools.partial(downloader._open_with_requests, timeout=_TIMEOUT_SECONDS),
        ),
        (gcs_utils, "_is_gcs_disabled", True),
    ]
    with ExitStack() as stack:
        for module, name, value in changes:
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        yield
