import json
import socket
import time
from pathlib import Path

import pytest
from helpers import TINY, TWO_DEVICES, assert_same_weights, flags, result_of, start

from tfnoise import api

DIE_AT_STEP_FIVE = """
import os
from tfnoise.training.step import Stepper
step = Stepper.__call__
Stepper.__call__ = lambda self, batch, number, plan: os._exit(9) if number == 5 else step(self, batch, number, plan)
"""


@pytest.fixture(scope="module")
def settings(split_folder, tmp_path_factory):
    """SGD with weight decay, in which a wrong factor on the gradient would show."""
    data_dir = tmp_path_factory.mktemp("data")
    return TINY | {
        "source": split_folder,
        "data_dir": data_dir,
        "recipe": "cifar",
        "learning_rate": 0.01,
        "checkpoint_seconds": 0,
    }


@pytest.fixture(scope="module")
def two_replicas(settings, tmp_path_factory):
    arguments = flags(**settings, run_dir=tmp_path_factory.mktemp("replicas") / "run")
    return result_of(start("train", *arguments, "--json", prelude=TWO_DEVICES, CUDA_VISIBLE_DEVICES="-1"))


def workers(settings, preludes=("", "")):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, other)]}
    return [
        start(
            "train",
            *flags(**settings, run_dir="shared"),
            "--json",
            prelude=prelude,
            CUDA_VISIBLE_DEVICES="-1",
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        )
        for index, prelude in enumerate(preludes)
    ]


def test_two_replicas_equal_one_device_that_accumulates(settings, two_replicas):
    accumulated = api.train(api.TrainSettings(**settings, micro_batch=8, run_dir="one"))
    assert (two_replicas["replicas"], accumulated["replicas"]) == (2, 1)
    assert_same_weights("one", two_replicas["run_dir"], 1e-5)


def test_two_workers_survive_a_kill_and_equal_two_replicas(settings, two_replicas):
    chief, victim = workers(settings, ("", DIE_AT_STEP_FIVE))
    try:
        assert victim.wait(300) == 9, victim.communicate()[1]
        deadline = time.monotonic() + 60
        while not list(Path("shared/checkpoints").glob("step-*5.safetensors")) and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        chief.kill()
        chief.communicate()
    restarted = workers(settings)
    try:
        results = [result_of(process) for process in restarted]
    finally:
        for process in restarted:
            process.kill()
    for result in results:
        assert (result["resumed_from_step"], result["replicas"], result["test_images"]) == (5, 2, 21)
        assert result["test_accuracy"] == two_replicas["test_accuracy"]
        assert result["calibration_error"] == pytest.approx(two_replicas["calibration_error"], abs=1e-4)
    assert_same_weights("shared", two_replicas["run_dir"], 1e-5)


def test_a_bad_tf_config_is_explained():
    process = start(
        "train", TF_CONFIG='{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 3}}'
    )
    errors = process.communicate()[1]
    assert process.returncode == 1 and "TF_CONFIG is not valid" in errors and "Traceback" not in errors
