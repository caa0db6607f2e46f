"""What the judging of a dataset comes to."""

from typing import NamedTuple

import numpy as np

from tfnoise.checks.estimation import Estimate
from tfnoise.probes.audit.pictures import PictureFindings


class Verdict(NamedTuple):
    estimate: Estimate
    judge: str  # words for it
    pictures: PictureFindings
    neighbours: np.ndarray | None  # [N, k] rows, the nearest first, where the judge has features
