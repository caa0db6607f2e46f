"""Where a step's time goes, op by op: python benchmarks/profile_ops.py MODEL SOURCE [tensor] [inference]"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from workloads import Case, ours

from tfnoise.data.catalogue import open_dataset
from tfnoise.runtime.backend import tf
from tfnoise.settings.data import DataSettings

_STEPS = 3


def profile(work: Callable[[], object], rows: int = 16) -> None:
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    work()
    work()
    start = time.perf_counter()
    for _ in range(_STEPS):
        work()
    print(f"{(time.perf_counter() - start) / _STEPS * 1e3:.1f} ms a step")
    with tempfile.TemporaryDirectory() as folder:
        options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)
        with tf.profiler.experimental.Profile(folder, options):
            for _ in range(_STEPS):
                work()
        space = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    by_kind: Counter[str] = Counter()
    by_op: Counter[str] = Counter()
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            name, _, kind = plane.event_metadata[event.metadata_id].name.rpartition(":")
            if name and ":" not in name and not kind.startswith(" "):
                by_kind[kind] += event.duration_ps
                by_op[f"{kind} {name[-90:]}"] += event.duration_ps
    for totals in (by_kind, by_op):
        print(*(f"{total / _STEPS / 1e9:8.1f} ms  {name}" for name, total in totals.most_common(rows)), "", sep="\n")


if __name__ == "__main__":
    tf.config.threading.set_inter_op_parallelism_threads(1)  # ops that overlap would each be charged the whole time
    model, source, *words = sys.argv[1:]
    profile(
        ours(
            Case(model, "tensor" in words, "inference" in words, str(open_dataset(DataSettings(source=source)).folder))
        )
    )
