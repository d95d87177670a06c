"""`check` passes a sound update, and fails each way of getting the reduction wrong."""

from functools import partial

import pytest
import tensorflow as tf

from gradrail.trainer.check.agreement import check_agreement
from gradrail.trainer.engines.tensorflow import engine, step
from tests.support.jobs import order_for
from tests.support.specs import tiny_classifier
from tests.support.training import tensorflow_only

SPEC = tiny_classifier(model={"architecture": "mlp", "width": 8, "depth": 1})


def reduced(operation, share):
    return tf.distribute.get_replica_context().all_reduce(operation, share)


@pytest.mark.parametrize(
    ("all_reduce", "problem"),
    [
        (lambda share: reduced("mean", share), "do not add up to the reduced loss"),
        (lambda share: share, "the replicas hold different weights"),
        (lambda share: reduced("sum", tf.clip_by_value(share, -0.01, 9)), "is not that on one"),
    ],
)
@tensorflow_only
@pytest.mark.long
def test_a_wrong_reduction_fails(all_reduce, problem, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "CompileTarget", partial(step.CompileTarget, all_reduce=all_reduce))
    found = check_agreement(order_for(tmp_path, SPEC, replicas=2, tolerance=1e-3))
    assert not found.passed
    assert problem in " ".join(found.problems)
