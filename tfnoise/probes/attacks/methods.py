"""Attacks on single images, and `auto`, which takes the worst case over several."""

import dataclasses
from collections import Counter
from collections.abc import Callable

import numpy as np

from tfnoise.models.model import Model
from tfnoise.probes.attacks.climbing import Climb, Climber
from tfnoise.probes.attacks.goals import LEAST_FOR_RATIO, AttackBatch, Found
from tfnoise.probes.attacks.replay import Replay
from tfnoise.probes.attacks.square import Searcher
from tfnoise.settings.choices import ATTACKS
from tfnoise.settings.probes import AttackSettings
from tfnoise.storage.journal import Journal

_MOST_RIVALS = 9
_CHECKING_QUERIES, _FULL_QUERIES = 200, 5000
_NEAR, _VERY_NEAR = 0.5, 0.75  # to breaking: the share of an image's clean margin that attacks have closed
_CHECKED_IMAGES, _SUSPICIOUS_SHARE = 32, 0.1


class Attacker:
    """Runs `settings.attack`. `breaks` counts the images that each of `auto`'s stages was the first to break."""

    def __init__(self, model: Model, settings: AttackSettings, journal: Journal | None = None) -> None:
        self.settings, self.random = settings, np.random.default_rng(settings.seed)
        self.replay = Replay(journal or Journal(), self.random)
        self.climber = Climber(model, settings, self.replay)
        self.searcher = Searcher(model, settings.norm, settings.targeted, self.replay)
        self.breaks: Counter[str] = Counter()
        self.signs: set[str] = set()  # that the gradients mislead

    def __call__(self, attacked: AttackBatch, scores: np.ndarray, epsilon: float) -> Found:
        """`scores` are the model's for the images as they are."""
        return ATTACKS[self.settings.attack](self, attacked, scores, epsilon)


Attack = Callable[[Attacker, AttackBatch, np.ndarray, float], Found]


def loss_of(settings: AttackSettings, classes: int) -> str | None:
    """The one that is really climbed. `auto`, `square` and `gap` have no single loss to choose."""
    loss = settings.loss or ATTACKS.flags(settings.attack).get("loss")
    return "margin" if loss == "dlr" and classes < LEAST_FOR_RATIO else loss


def _climbing(reach: float, **options: bool) -> Attack:
    """`reach` is the length in ε of all the steps together, or of the first where they adapt."""

    def method(attacker: Attacker, attacked: AttackBatch, scores: np.ndarray, epsilon: float) -> Found:
        settings = attacker.settings
        own = ATTACKS.flags(settings.attack)
        count = settings.steps or own.get("steps", 1)
        size = settings.step_size or (reach if options.get("adapts") else reach / count)
        return attacker.climber.climb(
            attacked, epsilon, Climb(settings.loss or own["loss"], count, size, **options), attacker.random
        )

    return method


def square(attacker: Attacker, attacked: AttackBatch, scores: np.ndarray, epsilon: float) -> Found:
    return attacker.searcher.search(
        attacked, epsilon, attacker.settings.steps or ATTACKS.flags("square")["steps"], attacker.random
    )


class _Cascade:
    """The best that any stage has found for each image. Every loss here ignores the scale of the scores."""

    def __init__(self, attacker: Attacker, attacked: AttackBatch, scores: np.ndarray, epsilon: float) -> None:
        self._attacker, self._attacked, self._epsilon = attacker, attacked, epsilon
        count = len(attacked.labels)
        self.found = Found(attacked.images.copy(), np.full(count, -np.inf, np.float32), *np.zeros((2, count), bool))
        others = np.where(np.arange(scores.shape[1]) == attacked.labels[:, None], -np.inf, scores)
        self._rivals = np.argsort(-others, axis=1)[:, : min(_MOST_RIVALS, scores.shape[1] - 1)]
        wanted = attacked.aims if attacker.settings.targeted else self._rivals[:, 0]
        self._clean_leads = scores[np.arange(count), wanted] - scores.max(axis=1)

    def run(self) -> Found:
        self._climb("one step", Climb("margin", 1, 1.0))
        self._check_one_step()
        self._climb("short climb", Climb("soft", 10, 1.0, adapts=True))
        ranked = self._rank_rivals()
        self._climb("long climb", Climb("margin", 100, adapts=True), ranked[:, 0])
        restart = Climb("margin", 100, starts_at_random=True, adapts=True)
        self._climb("restart", dataclasses.replace(restart, loss="soft"), ranked[:, 0], _NEAR)
        for aims in ranked.T[:3]:
            self._climb("restart", restart, aims, _NEAR)
        for aims in ranked.T:  # the ratio takes other paths, and can leave a plateau on which every margin stalls
            self._climb("restart", dataclasses.replace(restart, loss="dlr"), aims, _VERY_NEAR)
        has_gradients = self.found.is_informed.copy()
        if self._search(_CHECKING_QUERIES, ~self.found.is_broken):
            self._attacker.signs.add("a search without gradients gets further than they do")
        misleads = bool(self._attacker.signs)
        self._search(_FULL_QUERIES, ~self.found.is_broken & (misleads | ~has_gradients) & self.found.is_informed)
        return self.found._replace(is_informed=has_gradients)

    def _check_one_step(self) -> None:
        """Small steps should break whatever one large step does. A sample shows whether they do."""
        if len(rows := np.flatnonzero(self.found.is_broken)[:_CHECKED_IMAGES]):
            climb, attacker = Climb("margin", 20, 0.125), self._attacker
            found = attacker.climber.climb(self._attacked.rows(rows), self._epsilon, climb, attacker.random)
            if np.mean(~found.is_broken) > _SUSPICIOUS_SHARE:
                attacker.signs.add("one step breaks images that many small steps do not")

    def _rank_rivals(self) -> np.ndarray:
        """Tries each likely class briefly, and returns [N, rivals], the most promising first."""
        if self._attacker.settings.targeted:
            return self._attacked.aims[:, None]
        leads = [self._climb("each class", Climb("margin", 8, 1.0, adapts=True), aims) for aims in self._rivals.T]
        return np.take_along_axis(self._rivals, np.argsort(-np.column_stack(leads), axis=1, kind="stable"), axis=1)

    def _climb(self, stage: str, climb: Climb, aims: np.ndarray | None = None, closed: float = 0.0) -> np.ndarray:
        """For images whose margin is `closed` that far. Returns each one's lead under this climb alone."""
        is_open = ~self.found.is_broken
        if closed:
            is_open &= self.found.leads > (1 - closed) * self._clean_leads
        leads = np.full(len(is_open), -np.inf)
        if is_open.any():
            attacked = self._attacked if aims is None else self._attacked._replace(aims=aims)
            found = self._attacker.climber.climb(attacked.rows(is_open), self._epsilon, climb, self._attacker.random)
            leads[is_open] = found.leads
            self._keep(stage, is_open, found)
        return leads

    def _search(self, queries: int, is_open: np.ndarray) -> bool:
        """Returns whether it did better than the gradients."""
        if not is_open.any():
            return False
        before = self.found.leads[is_open]
        found = self._attacker.searcher.search(
            self._attacked.rows(is_open), self._epsilon, queries, self._attacker.random
        )
        self._keep("square", is_open, found)
        return bool(found.is_broken.any() or np.mean(found.leads > before + 0.01 * np.abs(before)) > _SUSPICIOUS_SHARE)

    def _keep(self, stage: str, is_open: np.ndarray, found: Found) -> None:
        rows = np.flatnonzero(is_open)
        self.found.is_informed[rows] |= found.is_informed
        is_better = found.is_broken | (found.leads > self.found.leads[rows])
        for whole, part in zip(self.found[:3], found[:3], strict=True):
            whole[rows[is_better]] = part[is_better]
        self._attacker.breaks[stage] += int(found.is_broken.sum())


def auto(attacker: Attacker, attacked: AttackBatch, scores: np.ndarray, epsilon: float) -> Found:
    return _Cascade(attacker, attacked, scores, epsilon).run()


fgsm = bim = _climbing(1.0, keeps_last=True)
pgd = _climbing(2.5, starts_at_random=True)
apgd = _climbing(2.0, starts_at_random=True, adapts=True)
