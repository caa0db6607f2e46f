"""Whether a network lays its classes out as a hierarchy does: the label noise paper's Figure 2."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tfnoise.labels.hierarchies import Hierarchy
from tfnoise.labels.noise import default_cluster_count, ward_clusters
from tfnoise.models.heads import OneHotHead
from tfnoise.models.model import Model
from tfnoise.reporting import probe_figures


class Geometry(NamedTuple):
    correlation: float  # Spearman's, over the pairs of classes
    figure: Figure


def _geometry(vectors: np.ndarray, hops: np.ndarray, classes: list[str]) -> Geometry | None:
    """From one row for each class. There is none where all classes are equally far apart."""
    from scipy.spatial.distance import pdist, squareform  # slow to import
    from scipy.stats import spearmanr

    if len(np.unique(squareform(hops))) < 2:
        return None
    cosines = np.nan_to_num(pdist(vectors, "cosine"), nan=1.0)
    correlation = float(np.nan_to_num(spearmanr(squareform(hops), cosines).statistic))
    order = np.concatenate(ward_clusters(hops, default_cluster_count(hops)))
    cells, names = np.ix_(order, order), [classes[index] for index in order]
    return Geometry(
        correlation, probe_figures.class_geometry(hops[cells], squareform(cosines)[cells], names, correlation)
    )


class ClassLayout:
    """A classifier's vector for each class: a row of its last layer or, for a tensor head, the mean features."""

    def __init__(self, model: Model, hierarchy: Hierarchy) -> None:
        self._model, self._hops = model, hierarchy.distances(model.classes)
        classifier = model.require_classifier("Class geometry")
        self.needs_images = not isinstance(classifier.head, OneHotHead)
        self._sums = np.zeros((len(model.classes), classifier.backbone.width))
        self._counts = np.zeros(len(model.classes))
        if isinstance(classifier.head, OneHotHead):
            self.add(classifier.head.dense.kernel.numpy().T, np.arange(len(model.classes)))

    def add(self, features: np.ndarray, outputs: np.ndarray) -> None:
        np.add.at(self._sums, outputs, features)
        np.add.at(self._counts, outputs, 1)

    def geometry(self) -> Geometry | None:
        """Over the classes that have a vector."""
        if len(seen := np.flatnonzero(self._counts)) < 3:
            return None
        vectors = self._sums[seen] / self._counts[seen, None]
        if self.needs_images:  # features are all positive, so from the origin every class lies the same way
            vectors -= vectors.mean(axis=0)
        return _geometry(vectors, self._hops[np.ix_(seen, seen)], [self._model.classes[index] for index in seen])
