import numpy as np
from keras import ops

from gradrail._spec.language_model import Lstm, Transformer
from gradrail.trainer.core.stateless import StatelessModel
from gradrail.trainer.models import lstm
from gradrail.trainer.models.layers import LayerFactory
from gradrail.trainer.models.transformer import transformer

TOKENS = np.random.default_rng(0).integers(11, size=(3, 7), dtype=np.int32)


def test_the_lstm_that_is_trained_is_keras_own_in_value_and_gradient():
    config = Lstm(width=5, depth=2, embedding=4)
    model = StatelessModel(lstm.lstm(config, 11, LayerFactory(0, "float32")))
    params = {name: ops.array(weight.numpy()) for name, weight in model.initial.params.items()}

    def ours(params):
        return ops.sin(3 * lstm.logits(config, params, ops.array(TOKENS), "float32"))

    def theirs(params):
        outputs = model(model.initial._replace(params=params), TOKENS).outputs
        return ops.sin(3 * outputs)

    np.testing.assert_allclose(ours(params), theirs(params), atol=3e-6)
    found, expected = ops.grad(ours)(params), ops.grad(theirs)(params)
    for name in params:
        pair = (ops.convert_to_numpy(gradients[name]) for gradients in (found, expected))
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5, err_msg=name)


def test_the_transformer_sees_what_came_before_and_nothing_after():
    model = transformer(Transformer(width=8, sequence_length=7), 11, LayerFactory(0, "float32"))
    changed = np.where(np.arange(7) == 3, (TOKENS + 1) % 11, TOKENS)
    moved = np.abs(model(changed) - model(TOKENS)).max(axis=(0, 2)) > 1e-5
    assert moved.tolist() == [False] * 3 + [True] * 4
