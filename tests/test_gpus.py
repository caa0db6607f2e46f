"""All that tfnoise does differently on a GPU, with the CPU standing in for one."""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import TINY, assert_same_weights, stopped, write_classes
from opinions import write_dinov2
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorflow.python.framework import func_graph, kernels

from tfnoise import api
from tfnoise.data.augmentation import Augmentation
from tfnoise.data.pipeline import Batches
from tfnoise.data.resident import Draws, Resident, draws_for
from tfnoise.data.selection import select
from tfnoise.models import pooling, resampling
from tfnoise.models.scoring import Scorer, batch_size_for, padded
from tfnoise.runtime import nvidia
from tfnoise.runtime.backend import tf
from tfnoise.studies.jobs import Job
from tfnoise.studies.workers import do_jobs
from tfnoise.training import step, warm_up
from tfnoise.training.devices import Devices, choose_devices
from tfnoise.training.run_folder import RunFolder
from tfnoise.training.trainer import Trainer

CALLS = {"StatefulPartitionedCall", "PartitionedCall", "While", "StatelessWhile", "If", "StatelessIf"}


def trainer_of(**flags):
    settings = api.TrainSettings(**flags)
    return Trainer.of(settings, select(settings), choose_devices(settings.precision))


@pytest.mark.parametrize("padding", ["constant", "reflect"])
def test_images_on_the_device_are_augmented_as_the_pipeline_does(tmp_path, padding):
    examples = api.open_dataset(write_classes(tmp_path / "wide", size=(20, 14))).train
    batches = Batches(examples[3:], 8, Augmentation(shift=7, padding=padding), True, 0)
    resident, draws = Resident(examples, batches.augmentation), draws_for(batches, range(2, 6), 5)
    for number, (images, labels, index) in enumerate(batches.dataset(range(2, 6))):
        drawn = Draws(*(part[number] for part in draws))
        np.testing.assert_array_equal(resident.images(drawn), images)
        np.testing.assert_array_equal([drawn.labels, drawn.index], [labels, index])


def test_many_steps_in_a_call_train_as_one_step_a_call_does(split_folder, pretend_gpu, monkeypatch):
    pretend_gpu()
    monkeypatch.setattr(step, "STEPS_PER_CALL", 4)
    flags = TINY | {"source": split_folder, "recipe": "cifar", "learning_rate": 1e-3, "steps": 7, "method": "elr"}
    flags["trace"] = True
    with mock.patch.object(step.Stepper, "__call__", autospec=True, side_effect=step.Stepper.__call__) as calls:
        api.train(**flags, run_dir="many")
    counts = [call.args[4] for call in calls.call_args_list]
    assert sum(counts) == 7 and max(counts) == 4
    monkeypatch.setattr(Devices, "resident", lambda *_: None)
    api.train(**flags, xla=False, run_dir="one")
    assert_same_weights("many", "one", 2e-3)
    np.testing.assert_allclose(*(np.load(f"{run}/trace.npz")["loss"] for run in ("many", "one")), atol=0.1)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_on_one_gpu_hardly_an_op_lies_outside_xla(split_folder, pretend_gpu, precision):
    pretend_gpu()
    trainer = trainer_of(source=split_folder, target="Crypt_Gs2", precision=precision, robust=True)
    trainer.build()
    draws = trainer.devices.shared_out(draws_for(trainer.batches(trainer.selection.train), range(3), 3))
    graph = trainer.stepper._call.get_concrete_function(draws, step.clock_for(trainer.plan, 0, 3), False).graph
    ops = [op for op in graph.get_operations() if op.type != "Placeholder"]
    assert len(ops) <= 10 and [op.get_attr("_XlaMustCompile") for op in ops if op.type in CALLS] == [True]


def has_kernel(op, devices):
    def allows(constraint):
        allowed = set(map(tf.as_dtype, constraint.allowed_values.list.type))
        return allowed.issuperset(tf.nest.flatten(op.get_attr(constraint.name)))

    listed = kernels.get_registered_kernels_for_op(op.type).kernel
    return any(kernel.device_type in devices and all(map(allows, kernel.constraint)) for kernel in listed)


def is_compiled(graph):
    return isinstance(graph, func_graph.FuncGraph) and (graph.name == "_steps" or is_compiled(graph.outer_graph))


def only_traced(stepper, batch, number, plan, count=1):
    stepper._call.get_concrete_function(batch, step.clock_for(plan, number, count), isinstance(batch, Draws))
    return step.Totals(0.0, 0.0, 0.0)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels")
def test_every_op_that_a_command_traces_has_a_gpu_kernel(split_folder, finished_runs, pretend_gpu, monkeypatch):
    pretend_gpu(2e8)
    graphs, trace = [], func_graph.func_graph_from_py_func
    monkeypatch.setattr(
        func_graph, "func_graph_from_py_func", lambda *one, **other: graphs.append(trace(*one, **other)) or graphs[-1]
    )
    monkeypatch.setattr(warm_up, "_MOST_STEPS", 1)
    monkeypatch.setattr(step.Stepper, "__call__", only_traced)  # compiling would take most of the time
    tf.function(tf.exp, jit_compile=True)(1.0)  # registers XLA's kernels
    monkeypatch.setattr(RunFolder, "export", lambda self: None)  # it scores as `predict` does
    runs, data = [one["run_dir"] for one in finished_runs.values()], {"source": split_folder}
    quick = data | {"steps": 1, "batch_size": 4, "learning_rate": 1e-3}
    api.train(**quick, target="Crypt_Gs2", robust=True, precision="float16")
    api.transfer(**quick, model_dir=runs[0], mode="full", network_size=8)
    api.transfer(**quick, model_dir=str(write_dinov2(Path("dinov2"))), network_size=28)
    api.predict(**data, model_dir=runs[1], out_dir="predicted")
    api.cca(runs[0], model_dir=runs[1:], out_dir="compared", **data)
    attacks = {"attack": "apgd", "norm": "l2", "loss": "dlr"}, {"attack": "square"}, {"attack": "gap"}
    for number, attack in enumerate(attacks):
        api.attack(runs[1], **data, **attack, steps=1, limit=2, out_dir=f"attacked{number}")
    ops = {
        (op.type, str(op.node_def.attr.get("T")), is_compiled(graph)): op
        for graph in graphs
        if not graph.name.startswith("Dataset_")  # the input pipeline belongs on the CPU
        for op in graph.get_operations()
        if op.type not in {*CALLS, "Placeholder"} and "Iterator" not in op.type
    }
    assert {("Conv2DBackpropFilter", True), ("BatchMatMulV2", False)} <= {(name, is_xla) for name, _, is_xla in ops}
    homes = {True: {"XLA_GPU_JIT"}, False: {"GPU", "DEFAULT"}}
    assert not [(*kind, op.name) for kind, op in ops.items() if not has_kernel(op, homes[kind[2]])]


@pytest.mark.parametrize("pool", [pooling.halve, pooling.stem_pool, pooling.global_max])
@pytest.mark.parametrize("size", [(8, 6), (7, 5)])
def test_pooling_by_slices_has_the_values_and_the_gradient_of_max_pooling(monkeypatch, pool, size):
    maps = tf.random.stateless_uniform([2, *size, 3], [0, 1])

    def measured():
        with tf.GradientTape() as tape:
            tape.watch(maps)
            loss = tf.reduce_sum(tf.square(pooled := pool(maps)))
        return pooled, tape.gradient(loss, maps)

    expected = measured()
    monkeypatch.setattr(pooling, "_takes_slices", lambda: True)
    for ours, theirs in zip(measured(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_shrinking_by_matrices_is_tensorflows_antialiased_resizing():
    maps = tf.random.stateless_uniform([2, 23, 30, 3], [0, 1])
    expected = tf.image.resize(maps, (8, 11), antialias=True)
    np.testing.assert_allclose(resampling.resized(maps, (8, 11), resampling.linear), expected, atol=1e-5)


def test_a_large_gpu_takes_resnet_50s_batch_in_one_pass(tmp_path, pretend_gpu):
    photos = write_classes(tmp_path / "photos", each=1, size=(256, 256), extension="jpg")
    trainer = trainer_of(source=photos, model="resnet50", test_fraction=0)
    trainer.selection = mock.Mock(train=range(10**6))
    passes = []
    for memory in (8e9, 24e9, 80e9):
        pretend_gpu(memory)
        trainer.plan_for(choose_devices().pass_bytes)
        passes.append(trainer.plan.passes)
    assert passes == [8, 2, 1]


def test_a_run_keeps_its_micro_batches_on_another_device(split_folder, pretend_gpu, monkeypatch):
    flags = TINY | {"source": split_folder, "checkpoint_seconds": 0}
    with monkeypatch.context() as small:
        small.setattr(Devices, "pass_bytes", 200 * 16 * 16 * 8)
        api.train(**flags, run_dir="whole")
        with stopped(step.Stepper, "__call__", after=4):
            api.train(**flags, run_dir="moved")
    assert api.train(**flags, run_dir="moved")["resumed_from_step"] == 4
    assert_same_weights("whole", "moved")


def test_a_gpu_sees_large_batches_of_a_few_sizes(pretend_gpu):
    assert len(padded(np.arange(5), 128)) == 5
    pretend_gpu(80e9)
    size = batch_size_for(32, 32)
    batches = {count: padded(np.arange(count), size) for count in range(1, size + 1)}
    assert sorted(set(map(len, batches.values()))) == [32, 128, 512, 2048]
    assert all(np.array_equal(batch[:count], range(count)) for count, batch in batches.items())


@pytest.mark.parametrize("attack", ["apgd", "square"])
def test_padding_changes_no_score_and_no_attack(finished_runs, split_folder, pretend_gpu, attack):
    run, test = finished_runs["Category"]["run_dir"], api.open_dataset(split_folder).test

    def measured(folder):
        model = api.load_model(run)
        api.attack(run, source=split_folder, attack=attack, steps=8, epsilon=0.15, save=True, out_dir=folder)
        return Scorer(model.scores, model.rule).scores(test), np.load(next(Path(folder).rglob("adversarial-*.npy")))

    scores, images = measured("plain")
    pretend_gpu()
    padded_scores, padded_images = measured("padded")
    np.testing.assert_allclose(padded_scores, scores, atol=1e-4)
    assert np.mean(np.abs(padded_images - images) < 1e-5) > 0.97  # rounding can turn the sign of a tiny gradient


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.delenv(nvidia.VISIBLE, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(nvidia.shutil, "which", lambda name: name)
    monkeypatch.setattr(nvidia, "installed_gpus", lambda: ["GPU-a", "GPU-b"])


def test_jobs_at_once_have_a_gpu_each_or_share_one_equally(driver, monkeypatch):
    assert nvidia.gpu_places(1) == [{}]
    assert nvidia.gpu_places(2) == [{nvidia.VISIBLE: "GPU-a"}, {nvidia.VISIBLE: "GPU-b"}]
    assert [place.get(nvidia.SHARERS) for place in nvidia.gpu_places(3)] == ["2", None, "2"]
    monkeypatch.setenv(nvidia.VISIBLE, "3,1")
    assert [place[nvidia.VISIBLE] for place in nvidia.gpu_places(2)] == ["3", "1"]
    monkeypatch.setenv(nvidia.VISIBLE, "-1")
    assert nvidia.gpu_places(2) == [{}, {}]


def test_a_study_starts_its_jobs_on_those_gpus(driver, tmp_path):
    jobs = [mock.Mock(Job, needs=(), is_done=False, folder=tmp_path / name, words=(), command="") for name in "ab"]
    for job in jobs:
        job.name = job.folder.name
    with mock.patch("subprocess.Popen", **{"return_value.wait.return_value": 0}) as started:
        assert do_jobs(jobs, 2) == []
    assert sorted(call.kwargs["env"][nvidia.VISIBLE] for call in started.call_args_list) == ["GPU-a", "GPU-b"]


def test_the_reason_for_using_the_cpu_is_named(driver, monkeypatch):
    monkeypatch.setattr(nvidia, "_has_cuda", lambda: False)
    assert ".[gpu]" in nvidia.why_no_gpu()
    monkeypatch.setattr(nvidia, "_has_cuda", lambda: True)
    assert "too old" in nvidia.why_no_gpu()
    monkeypatch.setenv(nvidia.VISIBLE, "-1")
    assert "CUDA_VISIBLE_DEVICES is '-1'" in nvidia.why_no_gpu()
    monkeypatch.setattr(nvidia.shutil, "which", lambda name: None)
    assert nvidia.why_no_gpu() is None
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "Mac" in nvidia.why_no_gpu()


def test_transfers_from_different_runs_are_different_trials_in_hparams(finished_runs, split_folder):
    trials = set()
    for name, source in finished_runs.items():
        run = Path(name, "transfer")
        api.transfer(source=split_folder, model_dir=source["run_dir"], steps=1, learning_rate=0.01, run_dir=run)
        events = EventAccumulator(str(next(run.rglob("events.out*")).parent))
        events.Reload()
        (content,) = events.PluginTagToContent("hparams").values()
        trials.add(HParamsPluginData.FromString(content).session_start_info.group_name)
    assert len(trials) == 2 and json.loads((run / "run.json").read_text())["pass_bytes"] == 5e9
