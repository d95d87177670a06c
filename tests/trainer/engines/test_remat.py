"""`remat: true` makes the same updates in less memory."""

import jax
import pytest

from gradrail._spec.documents import merge
from gradrail.trainer.check.job import JobUnderCheck
from gradrail.trainer.engines import load_backend
from tests.support.jobs import JOBS, order_for
from tests.support.specs import AGREEMENT, tiny
from tests.support.training import Run, assert_runs_agree

# Its layers do all that must get out of a recomputed segment, or be the same in both passes.
SIDE_EFFECTS = """
import keras
import numpy as np
from keras import layers, ops

class Block(layers.Layer):
    def __init__(self, table, activation=None):
        super().__init__()
        self.supports_masking, self.get_table = True, lambda: table.embeddings
        self.dense, self.drop = layers.Dense(8, activation), layers.Dropout(0.3)

    def call(self, x):
        outputs = self.dense(self.drop(x) + ops.mean(self.get_table(), axis=0))
        self.add_loss(0.1 * ops.mean(ops.square(self.dense.kernel)))
        return outputs

class Mine(keras.Model):
    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(9, 8, mask_zero=True)
        self.first, self.last = Block(self.table, "tanh"), Block(self.table, "softmax")
        self.body = keras.Sequential([
            keras.Input((6, 8)), layers.Dense(8), layers.Dropout(0.2), layers.Dense(8, "tanh"),
            layers.GlobalAveragePooling1D(), layers.BatchNormalization(), layers.Dense(8),
            layers.Dense(8, "tanh"), layers.Dense(8),
        ])

    def call(self, tokens):
        return self.last(self.body(self.first(self.table(tokens))))

def model(shape, outputs):
    return Mine()

def dataset():
    tokens = np.random.default_rng(0).integers(1, 9, (200, 6), np.int32)
    tokens[::2, 3:] = 0
    return tokens, tokens[:, 0] - 1
"""


def test_a_penalty_is_differentiated_through_the_recomputed_layers(tmp_path):
    spec = tiny(**AGREEMENT, model={"depth": 3})
    assert_runs_agree(Run(spec | {"remat": True}, tmp_path / "a"), Run(spec, tmp_path / "b"))


@pytest.mark.long
def test_masks_statistics_losses_dropout_and_tied_weights_are_as_without_it(tmp_path):
    (code := tmp_path / "mine.py").write_text(SIDE_EFFECTS)
    spec = {"task": "classifier", "code": {"dataset": "0"}, **AGREEMENT}
    plain = Run(spec, tmp_path / "plain", code=code)
    assert min(plain.column("regularization")) > 0
    for replicas in (1, 2):
        run = Run(spec | {"remat": True}, tmp_path / str(replicas), code=code, replicas=replicas)
        assert_runs_agree(run, plain)


@pytest.mark.long
def test_a_deep_transformer_needs_under_half_the_memory(tmp_path_factory):
    model = {"depth": 8, "width": 32, "sequence_length": 128}
    needed = []
    for remat in (False, True):
        spec = merge(JOBS["transformer"], {"model": model, "batch_size": 64, "remat": remat})
        job = JobUnderCheck(order_for(tmp_path_factory.mktemp("job"), spec))
        given = job.task, job.spec, job.inputs(1, rows=1), job.batch_rows, jax.devices()[:1]
        needed.append(load_backend().compile_step(*given).temp_size_in_bytes)
    assert needed[1] < needed[0] / 2
