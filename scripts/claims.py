"""The questions that the small studies answer, and the papers' claim on each."""

from collections.abc import Iterator
from typing import Literal, NamedTuple


class Arm(NamedTuple):
    """The runs that differ only in their seed. The fields are columns of `results.csv`."""

    dataset: str
    target: str = "Category"
    noise: str = ""
    noise_rate: float = 0
    clusters: float = 0
    train_fraction: float = 1


class Measure(NamedTuple):
    probe: str = "train"  # words that the probe's name must have
    metric: str = "test_accuracy"
    at: str | float = ""
    over_clean: bool = False  # as a share of the same seed's value without noise


class Claim(NamedTuple):
    """That `measure` is `expected` for the first arm, against the second. A new question expects nothing."""

    words: str
    measure: Measure
    arms: tuple[Arm, Arm]
    expected: Literal["higher", "lower", "equal"] | None
    paper: str = ""


class Question(NamedTuple):
    title: str
    method: str
    claims: list[Claim]


class Chart(NamedTuple):
    """Test accuracy along one setting."""

    file: str
    title: str
    setting: str  # a field of `Arm`
    across: str
    scale: Literal["linear", "log"]
    curves: dict[str, list[Arm]]


_ACCURACY, _RATES, _FRACTIONS = Measure(), (0.4, 0.8), (0.01, 0.2)
_COMPARED_TENSORS = ("Shuffle", "Crypt_Gs1", "Crypt_Gs2")
# The tensor-label paper's Tables 2, 4, 5 and 6: VGG19 on CIFAR-10.
_PUBLISHED = {
    "Category": 93.27,
    "Speech": 91.75,
    "Shuffle": 92.51,
    "Gray_s2": 93.08,
    "Gray_a2": 91.69,
    "Noise2_G2": 93.68,
    "Crypt_Gs1": 91.61,
    "Crypt_Gs2": 93.86,
    "RGB64_s2": 93.24,
    "G112_s2": 93.06,
}


def _clustered(rate: float, clusters: int = 5, target: str = "Category") -> Arm:
    return Arm("cifar100", target, "wordnet", rate, clusters)


def _uniform(rate: float, target: str = "Category") -> Arm:
    return Arm("cifar100", target, "uniform", rate)


def _by_kind_of_noise(words: str, measure: Measure, expected: Literal["higher", "lower"], *paper: str) -> list[Claim]:
    return [
        Claim(f"{words}, at {rate:.0%}", measure, (_clustered(rate), _uniform(rate)), expected, figure)
        for rate, figure in zip(_RATES, paper or ("a plot",) * 2, strict=True)
    ]


def _accuracy_under_noise() -> Iterator[Claim]:
    yield from _by_kind_of_noise("Cluster noise hurts less than uniform", _ACCURACY, "higher", "+4", "+28")
    for rate in _RATES:
        arms = _clustered(rate), _clustered(rate, 2)
        yield Claim(f"Five clusters match two, at {rate:.0%}", _ACCURACY, arms, "equal", "a plot, of 50 and 10")


def _models_under_noise() -> Iterator[Claim]:
    fooling = Measure("attack=gap", "fooling_rate", 10 / 255)
    yield from _by_kind_of_noise("Harder to fool", fooling, "lower", "73.9 v 88.0", "75.2 v 92.3")
    yield from _by_kind_of_noise("Closer to a clean model", Measure("cca", "distance", "softmax"), "lower")
    yield from _by_kind_of_noise("Better features to transfer", Measure("mode=features"), "higher")
    yield from _by_kind_of_noise("Better to fine-tune", Measure("mode=full"), "higher")


def _labels() -> Iterator[Claim]:
    def claim(one: str, other: str, expected: Literal["higher", "equal"]) -> Claim:
        words = f"`{one}` {'beats' if expected == 'higher' else 'matches'} `{other}`"
        arms = Arm("cifar10", one), Arm("cifar10", other)
        return Claim(words, _ACCURACY, arms, expected, f"{_PUBLISHED[one]} v {_PUBLISHED[other]}")

    for scrambled in ("Noise2_G2", "Crypt_Gs2"):
        yield from (claim(scrambled, plain, "higher") for plain in ("Gray_s2", "Gray_a2", "Speech", "Shuffle"))
        yield claim(scrambled, "Category", "equal")
    yield claim("Crypt_Gs2", "Crypt_Gs1", "higher")
    yield from (claim(larger, "Gray_s2", "equal") for larger in ("RGB64_s2", "G112_s2"))


def _against_one_hot(where: str, measure: Measure, fraction: float = 1, paper: str = "a plot") -> Iterator[Claim]:
    for target in _COMPARED_TENSORS:
        arms = Arm("cifar10", target, train_fraction=fraction), Arm("cifar10", train_fraction=fraction)
        yield Claim(f"`{target}` beats `Category`, {where}", measure, arms, "higher", paper)


def _robustness() -> Iterator[Claim]:
    for words, probe in (("untargeted", "attack=bim"), ("targeted", "attack=bim targeted=True")):
        yield from _against_one_hot(words, Measure(probe, "accuracy", 7.5 / 255))
    yield from _against_one_hot("under `auto`", Measure("attack=auto", "accuracy", 0.5 / 255), paper="not tried")


def _less_data() -> Iterator[Claim]:
    for fraction in _FRACTIONS:
        yield from _against_one_hot(f"on {fraction:.0%}", _ACCURACY, fraction)


def _tensors_under_noise() -> Iterator[Claim]:
    one, other = "Crypt_Gs2", "Category"
    pair = f"`{one}` against `{other}`"
    yield Claim(f"{pair}, clean", _ACCURACY, (Arm("cifar100", one), Arm("cifar100", other)), None)
    for words, arms in (
        ("cluster noise", (_clustered(0.4, target=one), _clustered(0.4, target=other))),
        ("uniform noise", (_uniform(0.4, one), _uniform(0.4, other))),
    ):
        yield Claim(f"{pair}, {words}", _ACCURACY, arms, None)
        yield Claim(f"{pair}, share kept under {words}", Measure(over_clean=True), arms, None)


QUESTIONS = (
    Question(
        "Does cluster noise hurt less than uniform noise?",
        "Test accuracy on CIFAR-100. The paper has ResNet-50 on ImageNet.",
        list(_accuracy_under_noise()),
    ),
    Question(
        "Does it leave a better model?",
        "The same runs, cluster noise against uniform: `gap`'s fooling rate at ε = 10/255, the softmax's PWCCA "
        "distance (× 100) from a clean run of another seed, and accuracy after transfer to 2% of CIFAR-10. The fooling "
        "rates are near their ceiling: even random noise of that size changes most of these models' answers.",
        list(_models_under_noise()),
    ),
    Question(
        "Which tensor labels are best?",
        "Test accuracy on CIFAR-10. The paper's figures are for VGG19 after 300 epochs.",
        list(_labels()),
    ),
    Question(
        "Are tensor labels more robust?",
        "Accuracy on CIFAR-10 under the papers' `bim` on each run's own loss at ε = 7.5/255, and under `auto` on 200 "
        "images at ε = 0.5/255.",
        list(_robustness()),
    ),
    Question(
        "Do they help with less data?",
        "Test accuracy from a share of CIFAR-10, after the same number of steps: 128 epochs of 1%, and 6.4 of 20%.",
        list(_less_data()),
    ),
    Question(
        "Do they resist label noise?",
        "Neither paper asks this. Test accuracy on CIFAR-100 at 40% noise; a label resists noise if it keeps a larger "
        "share of its own clean accuracy. With 100 classes, tensor labels are far from trained in a run this short. "
        "These runs had release 0.3's recipe, which learns them more slowly still.",
        list(_tensors_under_noise()),
    ),
)
CHARTS = (
    Chart(
        "noise.png",
        "CIFAR-100 with wrong labels",
        "noise_rate",
        "noise rate",
        "linear",
        {
            "within five clusters": [Arm("cifar100"), *map(_clustered, _RATES)],
            "within two clusters": [Arm("cifar100"), *(_clustered(rate, 2) for rate in _RATES)],
            "uniform": [Arm("cifar100"), *map(_uniform, _RATES)],
        },
    ),
    Chart(
        "data.png",
        "CIFAR-10 with one-hot and tensor labels",
        "train_fraction",
        "share of the training images",
        "log",
        {
            target: [Arm("cifar10", target, train_fraction=fraction) for fraction in (*_FRACTIONS, 1)]
            for target in ("Category", *_COMPARED_TENSORS)
        },
    ),
)
