"""Where a probe leaves its results: JSON, pictures and TensorBoard events."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tfnoise.reporting import figures
from tfnoise.runtime.backend import tf
from tfnoise.settings.base import Settings, absolute
from tfnoise.storage import run_files
from tfnoise.storage.files import fingerprint, slug, write_json


def probe_folder(out_dir: str | None, subject: Path, name: str, settings: Settings) -> Path:
    """Made at once, so that a folder which cannot be written is found before the long work."""
    name = f"{name}-{fingerprint(dataclasses.asdict(settings))[:6]}"
    is_run = (subject / run_files.DESCRIPTION).exists()
    folder = absolute(out_dir or (subject / run_files.PROBES / name if is_run else f"runs/{slug(subject.stem)}-{name}"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def record(
    folder: Path,
    probe: str,
    settings: Settings,
    result: dict[str, Any],
    pictures: Mapping[str, Figure],
    points: Iterable[tuple[str, int, float]],
) -> dict[str, Any]:
    """Writes `PROBE.json` last. `points` are a curve's name, a step and a value. Returns the result with its folder."""
    for old in (folder / run_files.EVENTS).glob(f"events.out.tfevents.*.{probe}"):
        old.unlink()
    writer = tf.summary.create_file_writer(str(folder / run_files.EVENTS), filename_suffix=f".{probe}")
    with writer.as_default(0):
        for name, step, value in points:
            tf.summary.scalar(f"{probe}/{name}", value, step)
        for name, figure in pictures.items():
            figures.save(figure, path := folder / f"{name}.png")
            tf.summary.image(f"{probe}/{name}", tf.io.decode_png(path.read_bytes(), 3)[None])
    writer.close()
    result = result | {"out_dir": str(folder)}
    write_json(folder / f"{probe}.json", result | {"flags": dataclasses.asdict(settings)})
    return result
