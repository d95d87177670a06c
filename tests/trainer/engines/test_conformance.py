"""What every engine must do. These tests know an engine only through the loop and its interface."""

import math

import numpy as np
import pytest

from gradrail._checks import CheckOrder
from gradrail._protocol import WorkerConfig
from gradrail._spec import parse_spec
from gradrail.trainer.check.job import JobUnderCheck
from gradrail.trainer.core.state import named_arrays
from gradrail.trainer.engines import load_backend
from tests.support import reference
from tests.support.specs import tiny, untimed
from tests.support.training import ACCELERATOR, Run, assert_runs_agree

QUICK = ("mlp", "weight_clipping", "lstm", "private_cnn")


def job(name, *more, long=False):
    """One job's tests run in one process, so that they share its run on one replica."""
    marks = [pytest.mark.xdist_group(name), *[pytest.mark.long] * (long or name not in QUICK)]
    return pytest.param(name, *more, marks=marks)


@pytest.fixture(scope="module")
def first_runs():
    return {}


@pytest.fixture
def train(name, tmp_path_factory, monkeypatch):
    def run(changes=None, **given):
        folder = tmp_path_factory.mktemp(name)
        spec, upload, plugins = reference.prepare(name, folder)
        given |= {"upload": upload, "worker_config": WorkerConfig(plugins=plugins)}
        return Run(spec | (changes or {}), folder / "run", **given)

    reference.fix_secrets(monkeypatch)
    return run


@pytest.fixture
def alone(name, train, first_runs):
    if name not in first_runs:
        first_runs[name] = train()
    return first_runs[name]


@pytest.mark.parametrize("name", [*map(job, reference.REFERENCE_JOBS)])
def test_ten_steps_are_those_that_were_recorded(name, alone):
    recorded = reference.recorded(name)
    for network in parse_spec(alone.spec).networks:
        # The custom networks' gradients fall under the threshold in some steps.
        assert (any if name == "custom" else all)(alone.column(f"{network}/clipped"))
        assert not np.allclose(
            alone.flat(0, f"{network}/params"), recorded[f"{network}/params"], atol=1e-3
        )
    metrics = [key.removeprefix("metrics/") for key in recorded if key.startswith("metrics/")]
    unrecorded = ("step", "step_ms", "eval/balanced_accuracy", "eval/auc", "eval/copies")
    assert [key for key in alone.steps[-1] if key not in unrecorded] == metrics
    for key, expected in recorded.items():
        if name == "table" and "/eval/" in key:  # scores of other random rows than were drawn then
            continue
        if (metric := key.removeprefix("metrics/")) in metrics:
            found = [step[metric] for step in alone.steps if metric in step]
        else:
            found = alone.flat(10, key)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=key)


@pytest.mark.parametrize(
    ("name", "replicas"),
    [
        *(job("mlp", count, long=count == 8) for count in (2, 3, 8)),
        *(job("weight_clipping", count, long=True) for count in (2, 3, 8)),
        job("dcgan", 3),
        job("custom", 3),
    ],
)
def test_replicas_make_the_same_updates(train, alone, replicas):
    assert_runs_agree(train(replicas=replicas), alone)


@pytest.mark.parametrize("name", [job("mlp"), job("private_cnn"), job("dcgan"), job("lstm")])
def test_four_micro_batches_make_the_same_updates(train, alone):
    """13 does not divide the batch of 50, so the last one is padded."""
    assert_runs_agree(train({"micro_batch_size": 13}), alone)


@pytest.mark.parametrize(
    "name",
    [
        job(name, long=True)
        for name in reference.REFERENCE_JOBS
        if name not in ("mlp", "weight_clipping", "dcgan", "custom")
    ],
)
def test_three_replicas_with_micro_batches_make_the_same_updates(train, alone):
    assert_runs_agree(train({"micro_batch_size": 5}, replicas=3), alone)


@pytest.mark.parametrize("name", [job("lstm"), job("transformer"), job("dcgan"), job("custom")])
def test_a_job_resumes_bit_for_bit_with_blocks_of_another_length(train, alone):
    resumed = train(after=(alone, 5), block_seconds=0)
    assert untimed(resumed.steps) == untimed(alone.steps[5:])
    np.testing.assert_equal(resumed.state(10), alone.state(10))
    for file in {"samples.txt", "samples.npy"} & alone.saved[10].files.keys():
        assert resumed.saved[10].files[file] == alone.saved[10].files[file]


@pytest.mark.parametrize("name", [job("weight_clipping")])
def test_weight_clipping_clamps_the_critic_alone(alone):
    weights = np.abs(alone.flat(10, "critic/params"))
    assert weights.max() == np.float32(0.2)
    assert alone.steps[-1]["critic/weights_at_limit"] == pytest.approx(
        np.mean(weights == np.float32(0.2)), abs=0.02
    )
    assert np.abs(alone.flat(10, "generator/params")).max() > 0.2


@pytest.mark.parametrize("name", [job("custom")])
def test_layer_state_is_carried_and_frozen_weights_are_not_stored(alone):
    before, after = alone.state(0), alone.state(10)
    for network in ("critic", "generator"):
        mean = f"{network}/layer_state/batch_normalization/moving_mean"
        assert (before[mean].any(), after[mean].all()) == (False, True)
    assert "generator/params/dense_1/kernel" in after
    assert not [name for name in after if name.startswith("generator/") and "/dense/" in name]


def test_a_dry_run_or_a_nan_on_one_replica_changes_nothing_on_any(tmp_path):
    replicas = 3 if ACCELERATOR == "cpu" else load_backend().probe(ACCELERATOR, None).count
    backend, spec = load_backend()(ACCELERATOR, replicas), tiny(clipping={"method": "tensor_norm"})
    job = JobUnderCheck(CheckOrder(spec=spec, folder=tmp_path))
    engine, inputs = backend.make_engine(job.task, job.spec, job.batch_rows), job.inputs(1)

    def states():
        each = (named_arrays(engine.get_state(replica)) for replica in range(replicas))
        return [{name: np.asarray(array).tobytes() for name, array in own} for own in each]

    engine.run(inputs)
    before, tried = states(), engine.dry_run(inputs)
    spoilt = inputs._replace(hyperparams={**inputs.hyperparams, "drill": np.float32([math.nan])})
    assert math.isnan(engine.run(spoilt)["critic"]["loss"][0, 0])
    assert states() == before == [before[0]] * replicas
    np.testing.assert_equal(engine.run(inputs), tried)
    assert before != states() == [states()[0]] * replicas
