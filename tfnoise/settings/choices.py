"""Every name that a setting can choose. A new network, recipe, noise, method, attack or metric is one row here."""

from tfnoise.settings.registry import Registry, Row
from tfnoise.settings.targets import MOST_DRAWN

_BACKBONES, _RECIPES = "tfnoise.models.backbones", "tfnoise.training.recipes"
_NOISES, _METHODS = "tfnoise.labels.noise_models", "tfnoise.training.methods"
_ATTACKS, _METRICS = "tfnoise.probes.attacks", "tfnoise.probes.similarity.metrics"
_CLUSTERED = Row(f"{_NOISES}:clustered", dict.fromkeys(["noise_rate", "clusters", "hierarchy"]))

IMAGENET_RESNETS = "resnet18 resnet26 resnet34 resnet50 resnet101 resnet152 wide_resnet50_2 wide_resnet101_2".split()
NETWORKS = Registry(
    {
        "fast": f"{_BACKBONES}.fast:FAST",
        "vgg19": f"{_BACKBONES}.vgg:VGG19",
        **{name: f"{_BACKBONES}.resnet:{name.upper()}" for name in ("resnet20", "resnet110", *IMAGENET_RESNETS)},
        "densenet121": f"{_BACKBONES}.densenet:DENSENET121",
        "vgg19_imagenet": f"{_BACKBONES}.vgg:VGG19_IMAGENET",
    },
    takes_plug_ins=True,
)
_SHORT_RECIPES = ("fast", "accurate")
RECIPES = Registry({name: f"{_RECIPES}:{name.upper()}" for name in (*_SHORT_RECIPES, "cifar", "imagenet")})
MODES = Registry({name: f"{_RECIPES}:{name.upper()}" for name in ("features", "full", "scratch")})
METHODS = Registry(
    {
        "plain": f"{_METHODS}.method:Method",
        "gce": Row(f"{_METHODS}.baselines:GeneralisedCrossEntropy", {"gce_q": None}),
        "sce": Row(f"{_METHODS}.baselines:SymmetricCrossEntropy", dict.fromkeys(["sce_alpha", "sce_beta"])),
        "forward": Row(f"{_METHODS}.forward:Forward", {"forward_matrix": None}),
        "elr": Row(f"{_METHODS}.baselines:EarlyLearning", dict.fromkeys(["elr_lambda", "elr_beta"])),
        "coteaching": Row(f"{_METHODS}.baselines:CoTeaching", dict.fromkeys(["forget_rate", "forget_ramp"])),
        "mixup": Row(f"{_METHODS}.baselines:Mixup", {"mixup_alpha": None}),
        "squared": f"{_METHODS}.baselines:SquaredError",
        "robust": f"{_METHODS}.robust:Robust",
    },
    takes_plug_ins=True,
)
ONE_HOT_METHODS = ("gce", "sce", "forward", "elr", "squared")
NOISES = Registry(
    {
        "uniform": Row(f"{_NOISES}:uniform", {"noise_rate": None}),
        "symmetric": Row(f"{_NOISES}:symmetric", {"noise_rate": None}),
        "asymmetric": Row(f"{_NOISES}:asymmetric", dict.fromkeys(["noise_rate", "hierarchy"])),
        "instance": Row(f"{_NOISES}:instance", {"noise_rate": None}),
        "wordnet": _CLUSTERED,
        "hierarchy": _CLUSTERED,
        "pair": Row(f"{_NOISES}:pair", dict.fromkeys(["noise_rate", "hierarchy"])),
        "matrix": Row(f"{_NOISES}:given", {"matrix": None}),
    },
    takes_plug_ins=True,
    plug_in_flags=["noise_rate"],
)
ATTACKS = Registry(
    {
        "auto": f"{_ATTACKS}.methods:auto",
        "fgsm": Row(f"{_ATTACKS}.methods:fgsm", {"loss": "ce"}),
        "bim": Row(f"{_ATTACKS}.methods:bim", {"loss": "ce", "steps": 5, "step_size": None}),
        "pgd": Row(f"{_ATTACKS}.methods:pgd", {"loss": "margin", "steps": 20, "step_size": None}),
        "apgd": Row(f"{_ATTACKS}.methods:apgd", {"loss": "margin", "steps": 100}),
        "square": Row(f"{_ATTACKS}.methods:square", {"steps": 5000}),
        "gap": Row(f"{_ATTACKS}.generator:train_perturbation", {"steps": 1000, "perturbation": None}),
    }
)
NORMS = Registry({"linf": f"{_ATTACKS}.norms:LINF", "l2": f"{_ATTACKS}.norms:EUCLIDEAN"})
LOSSES = Registry(
    {
        "own": f"{_ATTACKS}.goals:training_loss",
        "ce": f"{_ATTACKS}.goals:cross_entropy",
        "margin": f"{_ATTACKS}.goals:margin",
        "dlr": f"{_ATTACKS}.goals:ratio",
    }
)
METRICS = Registry({name: f"{_METRICS}:{name}" for name in ("pwcca", "svcca", "cka")})


def recipe_revision(recipe: str, target: str, classes: int) -> int:
    """Today's. The second keeps the decoder linear, where tensor labels of many classes have a short run."""
    return 2 if recipe in _SHORT_RECIPES and target != "Category" and classes > MOST_DRAWN else 1
