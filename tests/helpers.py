import itertools
import json
import os
import pickle
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
CLASSES = ("cat", "dog", "fox")
TINY = {"epochs": 2, "batch_size": 16, "precision": "float32"}
TWO_DEVICES = """
from tfnoise.runtime.backend import tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""
CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def picture(seed, size=(16, 16), tint=None):
    """A smooth random picture of (width, height). A tint makes its class easy to learn."""
    coarse = np.random.default_rng(seed).integers(0, 256 if tint is None else 120, (4, 4, 3))
    if tint is not None:
        coarse[..., tint % 3] += 130
    return Image.fromarray(coarse.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_classes(root, classes=CLASSES, each=12, size=(16, 16), seed=0, extension="png"):
    for label, name in enumerate(classes):
        for index in range(each):
            save(picture([seed, label, index], size, label), root / name / f"{index}.{extension}")
    return root


def write_cifar10(folder, each=20, pickled=False):
    """Returns the 6 × `each` images and labels, the test batch last."""
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 256, (6, each, 32, 32, 3), np.uint8), random.integers(0, 10, (6, each))
    folder.mkdir(parents=True)
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    for name, pixels, classes in zip(names, images, labels, strict=True):
        planes = pixels.transpose(0, 3, 1, 2).reshape(each, -1)
        if pickled:
            (folder / name).write_bytes(pickle.dumps({b"data": planes, b"labels": classes.tolist()}, protocol=2))
        else:
            np.column_stack([classes, planes]).astype(np.uint8).tofile(folder / f"{name}.bin")
    if pickled:
        (folder / "batches.meta").write_bytes(pickle.dumps({b"label_names": [name.encode() for name in CIFAR10]}))
    else:
        (folder / "batches.meta.txt").write_text("\n".join(CIFAR10) + "\n\n")
    return images.reshape(-1, 32, 32, 3), labels.ravel()


def shown(source, labels=None, **settings):
    """Each image's class as training and scoring see it. A dropped image is missing."""
    from tfnoise.api import TrainSettings
    from tfnoise.data.selection import select

    selection = select(TrainSettings(source=source, labels=labels, **settings))
    examples = selection.train + selection.test
    return {image: selection.dataset.classes[label] for image, label in zip(examples.ids, examples.labels, strict=True)}


def write_lines(path, *lines, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n", encoding)
    return Path(path)


def tick():
    """Files are stamped by a coarse clock, and some tests depend on what came first."""
    time.sleep(0.03)


@contextmanager
def stopped(owner, name, after=0):
    """Interrupts the block, as Ctrl+C would, at a call of that function once `after` have returned."""
    function, calls = getattr(owner, name), itertools.count()

    def counted(*arguments, **options):
        if next(calls) == after:
            raise KeyboardInterrupt
        return function(*arguments, **options)

    with mock.patch.object(owner, name, counted), pytest.raises(KeyboardInterrupt):
        yield


def flags(**settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def cells(*flags):
    """The runs of a study."""
    from tfnoise.studies.grid import expand
    from tfnoise.study import COMMAND

    return expand(COMMAND.parse(flags)[0])


def config(name):
    return cells(f"--flagfile={ROOT / 'configs' / name}.flags")


def start(*arguments, prelude="", **environment):
    """The `tfnoise` command in a new process, after any Python in `prelude`."""
    code = f"{prelude}\nfrom tfnoise.__main__ import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env=os.environ | {"PYTHONUTF8": "1"} | environment,
    )


def result_of(process):
    output, errors = process.communicate(timeout=400)
    assert process.returncode == 0, errors
    return json.loads(output)


def weights_of(run):
    from tfnoise.models.runs import read_weights
    from tfnoise.storage.run_files import WEIGHTS

    return read_weights(Path(run) / WEIGHTS)[0]


def assert_same_weights(one, other, tolerance=0.0):
    ours, theirs = weights_of(one), weights_of(other)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=tolerance, atol=tolerance, err_msg=name)


def as_people_save(text):
    """A clean comma-separated table in the other forms in which it turns up, as bytes."""
    header, _, body = text.partition("\n")
    forms = {
        "clean": text,
        "semicolons": text.replace(",", ";"),
        "tabs": text.replace(",", "\t"),
        "byte-order mark": "\ufeff" + text,
        "windows": text.replace("\n", "\r\n").replace("/", "\\"),
        "header case": f"{header.upper()}\n{body}",
        "empty rows": "\n" + text.replace("\n", "\n,,\n\n"),
        "title": f"Export of 3 May, checked\n\n{text}",
        "spaces": text.replace(",", " , "),
        "excel": "\ufeffsep=;\r\n" + text.replace(",", ";").replace("\n", ";;\r\n"),
    }
    return {name: form.encode() for name, form in forms.items()}
