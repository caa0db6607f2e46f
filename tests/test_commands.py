import dataclasses
import importlib
import json
import subprocess
import sys

import pytest
from helpers import ROOT, result_of, start

from tfnoise.__main__ import APPS
from tfnoise.settings import choices
from tfnoise.settings.registry import Registry


def command(name):
    return importlib.import_module(APPS[name]).COMMAND


@pytest.mark.parametrize("name", APPS)
def test_help_lists_own_flags_without_loading_tensorflow(name):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", APPS[name].removesuffix(".app"), "--help"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0
    assert "tensorflow" not in done.stderr and "numpy" not in done.stderr
    for field in dataclasses.fields(command(name).settings):
        assert field.name in done.stdout or field.name == "paths"
    assert "logtostderr" not in done.stdout


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("train", ["--epoch=3"], "Did you mean: epochs"),
        ("train", ["--epochs=many"], "epochs=many"),
        ("train", ["--epochs=nan"], "above 0"),
        ("train", ["--target=Crypt_G2"], "Did you mean Crypt_Gs2"),
        ("train", ["--model=densenet112"], "Did you mean densenet121"),
        ("train", ["--noise=uniform", "--noise_rate=20"], "0.2 for 20%"),
        ("train", ["--noise_rate=0.2"], "goes with --noise"),
        ("train", ["--noise=uniform"], "needs --noise_rate"),
        ("train", ["--train_fraction=0"], "above 0"),
        ("train", ["--flagfile=absent.flags"], "absent.flags"),
        ("train", ["photos"], "Unexpected argument"),
        ("images", ["--source=absent"], "does not exist"),
        ("images", ["--dataset=absent"], "Give --source"),
        ("images", ["--dataset=../up"], "a path goes in --source"),
        ("labels", [], "Give one of"),
        ("targets", [], "needs no codebook"),
        ("predict", ["a.png"], "Give --model_dir"),
        ("attack", ["--model_dir=run", "--epsilon=2/255,8"], "Did you mean 8/255"),
        ("attack", ["--model_dir=run", "--epsilon=1/0"], "as in 0.01,8/255"),
        ("attack", ["--model_dir=run", "--loss=own"], "goes with --attack"),
        ("cca", ["--model_dir=run"], "Give --reference"),
        ("transfer", ["--mode=frozen"], "features, full, scratch"),
        ("review", ["--port=80000"], "from 0 to 65535"),
        ("study", ["--shard=3/2"], "I at most N"),
        ("study", ["--epochs=1,two"], "one is 'two'"),
        ("study", ["--noise_rate=0.2,0.4"], "goes with --noise"),
        ("study", ["--probe=attack --epsilon=8"], "Did you mean 8/255"),
        ("study", ["--also=--targets=Speech"], "Did you mean target"),
        ("report", [], "Name a study"),
    ],
)
def test_mistakes_exit_with_cause_and_remedy(name, arguments, message):
    with pytest.raises(SystemExit) as stopped:
        command(name).main(arguments)
    assert message in stopped.value.code


def test_later_flags_override_a_flag_file_and_names_match_in_any_case():
    paper = f"--flagfile={ROOT / 'configs' / 'cifar10_crypt.flags'}"
    parsed, _ = command("train").parse([paper])
    assert (parsed.source, parsed.model, parsed.target, parsed.recipe) == (
        "tfds:cifar10",
        "vgg19",
        "Crypt_Gs2",
        "cifar",
    )
    parsed, as_json = command("train").parse([paper, "--source=here", "--target=gray_A3", "--json"])
    assert (parsed.source, parsed.target, as_json) == ("here", "Gray_a3", True)


def test_a_flag_file_from_notepad(tmp_path):
    (tmp_path / "a.flags").write_bytes("\ufeff--source=José's cats\r\n\r\n# note\r\n --noflip \r\n".encode())
    parsed, _ = command("train").parse(["--flagfile", "a.flags"])
    assert (parsed.source, parsed.flip) == ("José's cats", False)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.flags")), ids=lambda path: path.stem)
def test_every_config_parses(path):
    name = next(
        (name for name in ("study", "attack", "transfer") if name in path.stem.replace("benchmark", "study")), "train"
    )
    parsed, _ = command(name).parse([f"--flagfile={path}", *(["--model_dir=run"] if name == "attack" else [])])
    assert {"train": "source", "study": "grid", "attack": "epsilon", "transfer": "epochs"}[name] in {
        field for field, value in vars(parsed).items() if value
    }


@pytest.mark.parametrize("name", [name for name, one in vars(choices).items() if isinstance(one, Registry)])
def test_every_row_of_a_registry_leads_somewhere(name):
    assert all(getattr(choices, name).values())


def test_json_is_all_of_standard_output_and_tensorflow_stays_quiet(folder):
    process = start("images", f"--source={folder}", "--json")
    output, errors = process.communicate()
    assert {"dataset", "classes", "splits", "skipped"} <= json.loads(output).keys()
    assert all(line.startswith("Baking") for line in errors.splitlines() if line.strip())


@pytest.mark.parametrize("is_command", [True, False])
def test_only_a_command_loads_keras_without_its_extras_and_it_can_still_import_them(is_command):
    code = (
        f"import sys; from tfnoise.runtime import start_up; start_up.is_command = {is_command};"
        "import tfnoise.runtime.backend;"
        "print('matplotlib.pyplot' in sys.modules); import matplotlib.pyplot, scipy.signal"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(not is_command)


def test_the_default_needs_no_flags_or_network():
    baked = result_of(start("images", "--json"))
    assert baked["splits"] == {"train": 9000, "test": 2000}
    assert len(baked["classes"]) == 10
    assert (ROOT / "tfnoise" / "assets" / "fashion-mnist-subset.npz").stat().st_size <= 5_000_000
