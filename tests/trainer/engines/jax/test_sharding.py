"""`resources.sharding: full`: the same update, with a part of the state on each replica."""

import math
import tracemalloc
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

from gradrail._protocol import Tuning
from gradrail._spec.documents import merge
from gradrail.trainer.check.job import JobUnderCheck
from gradrail.trainer.checkpoints import format2
from gradrail.trainer.checkpoints.metadata import CheckpointMetadata
from gradrail.trainer.core.state import map_named_arrays, named_arrays
from gradrail.trainer.engines import load_backend
from gradrail.trainer.engines.jax.step import MAX_COUNT
from tests.support import architectures, reference
from tests.support.jobs import order_for
from tests.support.specs import AGREEMENT, tiny, tiny_classifier
from tests.support.training import Run, assert_runs_agree

FULL = {"resources": {"sharding": "full"}}
long = pytest.mark.long


def engine_for(job, replicas):
    return load_backend()("cpu", replicas).make_engine(job.task, job.spec, job.batch_rows)


def test_it_trains_alike_and_its_checkpoint_resumes_on_other_devices(tmp_path):
    """3 divides no width here, so every split array is padded."""
    spec = tiny(**AGREEMENT, checkpoints={"every": 5})
    whole, split = Run(spec, tmp_path / "a"), Run(spec | FULL, tmp_path / "b", replicas=3)
    assert_runs_agree(split, whole)
    for folder, replicas, tolerance in (("c", 3, 0), ("d", 8, 1e-5)):
        resumed = Run(spec | FULL, tmp_path / folder, replicas=replicas, after=(split, 5))
        for name, values in split.state(10).items():
            if not name.startswith("frames/"):
                np.testing.assert_allclose(
                    resumed.state(10)[name], values, 0, tolerance, err_msg=name
                )


@long
@pytest.mark.parametrize(
    "spec",
    [
        tiny(
            **AGREEMENT | {"clipping": {"method": "adaptive"}},
            model={"architecture": "dcgan", "width": 4},
        ),
        tiny(
            **AGREEMENT, lipschitz={"method": "weight_clipping", "limit": 0.2}, micro_batch_size=7
        ),
        tiny_classifier(**AGREEMENT, privacy={"epsilon": 3, "examples": 1797}),
    ],
    ids=["adaptive", "constrained", "private"],
)
def test_padding_changes_no_norm_constraint_or_noise(spec, tmp_path, monkeypatch):
    reference.fix_secrets(monkeypatch)
    assert_runs_agree(Run(spec | FULL, tmp_path / "a", replicas=3), Run(spec, tmp_path / "b"))


@long
def test_frozen_weights_are_split_too(tmp_path):
    spec = {"task": "classifier", "code": {"dataset": "0"}, **AGREEMENT}
    spec |= {"model": {"options": {"kind": "regularised", "examples": 200}}}
    code = {"code": Path(architectures.__file__)}
    split = Run(spec | FULL, tmp_path / "a", replicas=3, **code)
    assert_runs_agree(split, Run(spec, tmp_path / "b", **code))


@long
def test_each_of_eight_replicas_holds_under_a_sixth_of_fifty_million_weights(tmp_path):
    """8 does not divide the width."""
    model = {"architecture": "mlp", "width": 2901, "depth": 7}
    spec = tiny_classifier(**AGREEMENT | {"batch_size": 16}, model=model)
    before = {id(array): array for array in jax.live_arrays()}
    job = JobUnderCheck(order_for(tmp_path, merge(spec, FULL)))
    split = engine_for(job, 8)
    job.task.model.free_initial_params()
    metrics = split.run(inputs := job.inputs(1))

    sizes = {name: math.prod(it.shape) for name, it in named_arrays(split.get_state())}
    assert sum(size for name, size in sizes.items() if "/params/" in name) > 50e6
    state_bytes, held = 4 * sum(sizes.values()), Counter()
    for array in (it for it in jax.live_arrays() if id(it) not in before):
        part = math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize
        held.update(dict.fromkeys(array.devices(), part))
    assert len(held) == 8
    assert state_bytes / 8 <= max(held.values()) <= state_bytes / 6
    memory = load_backend().compile_step(job.task, job.spec, inputs, 16, jax.devices())
    assert memory.argument_size_in_bytes + memory.temp_size_in_bytes < state_bytes / 2

    tracemalloc.start()
    format2.write(tmp_path / "state", split.get_state(), CheckpointMetadata(), {})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 4 * max(sizes.values()) <= peak < state_bytes / 3

    del split
    job = JobUnderCheck(order_for(tmp_path, spec))
    expected = (whole := engine_for(job, 1)).run(inputs)
    for name in ("loss", "grad_norm"):
        np.testing.assert_allclose(metrics["model"][name], expected["model"][name], rtol=1e-4)
    stored = format2.read(tmp_path / "state").arrays
    for name, values in named_arrays(whole.get_state()):
        found, wanted = np.asarray(stored[name]), np.asarray(values)
        assert np.linalg.norm(np.nan_to_num(found - wanted)) <= 1e-4 * np.linalg.norm(wanted), name


def test_a_count_past_32_bits_stays_at_its_limit(tmp_path):
    job = JobUnderCheck(order_for(tmp_path, tiny_classifier(model={"architecture": "mlp"})))
    engine = engine_for(job, 1)
    engine.set_state(
        map_named_arrays(
            lambda name, it: np.int64(2**40) if name.endswith("updates") else it, engine.get_state()
        )
    )
    assert not engine.run(job.inputs(3))["model"]["fault"].any()
    assert engine.get_state()["model"].optimizer_updates == MAX_COUNT + 1


@long
@pytest.mark.parametrize(
    ("free", "words"), [(2**40, "learning rate"), (1000, "cannot hold the state")]
)
def test_an_incident_is_diagnosed_only_if_one_host_has_the_memory(
    free, words, tmp_path, monkeypatch
):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free))
    wreck = Tuning(number=1, step=3, patch={"optimizer": {"learning_rate": 1e25}})
    spec = tiny_classifier(**AGREEMENT | FULL, model={"architecture": "mlp", "width": 16})
    run = Run(spec, tmp_path, replicas=2, tunings=[wreck])
    assert run.ending.outcome == "diverged"
    assert words in run.of("diagnosed")[-1].diagnosis.message
