"""What a method is. Users subclass it, so this loads no TensorFlow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

Tensor = Any
type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Batch:
    """What a method sees of N examples, among K classes."""

    labels: Tensor  # [N] int64, as training sees them
    one_hot: Tensor  # [N, K] float32; under mixup, mixed as the images are
    logits: Tensor  # [N, K] float32
    plain_loss: Tensor  # [N]: cross-entropy with the recipe's label smoothing, or Smooth L1 for tensor labels
    index: Tensor  # [N] int64: each example's row among the dataset's training images
    progress: Tensor  # the share of the run's steps that are done
    state: dict[str, Tensor]  # these examples' rows of `initial_state`, as they were before this step
    loss_for: Callable[[Tensor], Tensor]  # `plain_loss` for other labels, given as [N, K] chances
    peer_loss: Tensor = None  # the other network's `plain_loss`, if there are two


@dataclass(frozen=True)
class Trained:
    """A network at the end of a round, and its N training images. The functions take time."""

    labels: np.ndarray
    index: np.ndarray  # as in `Batch`
    classes: int
    steps: int  # that it took
    scores: Callable[[], np.ndarray]  # [N, K] calibrated logits
    features: Callable[[], np.ndarray] | None  # if the backbone is frozen


class Method:
    """How labels become a loss. This one is plain training."""

    revision = 1  # part of a run's identity: raise it when the results change
    has_peer = False  # a second network trains on the same batches
    mixup_alpha = 0.0  # above 0, images are blended in pairs
    is_strong = False  # images are augmented more than the recipe would
    length = 1.0  # of its round, as a multiple of the recipe's steps

    def initial_state(self, examples: int, classes: int) -> dict[str, Any]:
        """Arrays with one row for each example. They are kept as float32, in checkpoints too."""
        return {}

    def loss(self, batch: Batch) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        """Each example's loss; with state, also the new rows of the arrays that change."""
        return batch.plain_loss

    def beliefs_for(self, index: np.ndarray) -> np.ndarray | None:
        """If it relabels: [N, K] chances of each true class, which also fit a transferred head and the confidence."""
        return None

    def lesson(self, trained: Trained) -> Arrays | None:
        """What a further round, from fresh weights, needs to know. With None, the run is finished."""
        return None

    def next_round(self, lesson: Arrays) -> Method:
        """That round's method. A resumed run calls this with the stored lesson."""
        raise NotImplementedError("A method that gives a lesson needs a next_round.")
