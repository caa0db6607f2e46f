"""What a run's folder holds, and whether it is whole."""

from contextlib import suppress
from pathlib import Path

from tfnoise.runtime.errors import Damaged
from tfnoise.storage.files import checksum, read_json, write_json

DESCRIPTION, FLAGS, METRICS, HISTORY = "run.json", "flags.txt", "metrics.json", "history.json"
WEIGHTS, SAVED_MODEL, CHECKPOINTS, EVENTS = "weights.safetensors", "saved_model", "checkpoints", "events"
PROBES, TRIALS, TRACE = "probes", "trials.json", "trace.npz"
ARCHITECTURE = "backbone.json"
PICTURES, LABELS, CHECKSUMS = "pictures.npz", "labels.tfrecord", "checksums.json"
_INDEX_END = bytes.fromhex("57fb808b247547db")  # of the table in which a SavedModel lists its variables


def is_finished(run: Path) -> bool:
    """Quick: it finds a file that is missing or cut short, but not one that is damaged inside."""
    return (run / METRICS).exists() and (run / WEIGHTS).exists() and has_export(run, by_content=False)


def note_export(run: Path) -> None:
    files = sorted(path for path in (run / SAVED_MODEL).rglob("*") if path.is_file())
    write_json(
        run / CHECKSUMS,
        {"files": {path.relative_to(run).as_posix(): [path.stat().st_size, checksum(path)] for path in files}},
    )


def has_export(run: Path, by_content: bool) -> bool:
    with suppress(OSError, Damaged):
        if not (run / CHECKSUMS).exists():
            return _looks_exported(run)
        files = read_json(run / CHECKSUMS)["files"].items()
        return all(
            (run / name).stat().st_size == size and (not by_content or checksum(run / name) == crc)
            for name, (size, crc) in files
        )
    return False


def _looks_exported(run: Path) -> bool:
    """For a run that kept no checksums: the graph parses, and the variables are as many bytes as the weights."""
    from google.protobuf import empty_pb2, message

    variables = run / SAVED_MODEL / "variables"
    with (run / WEIGHTS).open("rb") as file:
        weights = (run / WEIGHTS).stat().st_size - 8 - int.from_bytes(file.read(8), "little")
    try:
        graph = empty_pb2.Empty.FromString((run / SAVED_MODEL / "saved_model.pb").read_bytes())
    except message.DecodeError:
        return False
    stored = sum(path.stat().st_size for path in variables.glob("variables.data-*"))
    return (
        graph.ByteSize() > 2 and stored > weights and (variables / "variables.index").read_bytes().endswith(_INDEX_END)
    )
