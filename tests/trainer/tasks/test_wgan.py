import keras
import numpy as np
import pytest
from keras import ops

from gradrail._spec import parse_spec
from gradrail.trainer.core.state import ModelVariables
from gradrail.trainer.core.stateless import StatelessModel
from gradrail.trainer.data.dataset import Dataset
from gradrail.trainer.data.encoding import Pixels
from gradrail.trainer.tasks.wgan.task import Wgan
from tests.support.specs import tiny

RANDOM = np.random.default_rng(0)
REAL, FAKE = RANDOM.normal(size=(2, 6, 2, 2, 1)).astype(np.float32)
MIX = RANDOM.uniform(size=(6, 1, 1, 1)).astype(np.float32)
WEIGHT = 7.0


def make_task(shape=(2, 2, 1), classes=(), **changes):
    pixels = Pixels(shape=shape, black=-1, white=1, classes=dict.fromkeys(classes, 1))
    data = Dataset(np.zeros((1, *shape)), pixels)
    return Wgan(parse_spec(tiny(**changes)), data, None, compile=lambda function: function)


def task_with_critic(*hidden, **changes):
    task = make_task(**changes)
    layers = [keras.layers.Flatten(), *hidden, keras.layers.Dense(1, use_bias=False)]
    task.networks["critic"] = StatelessModel(keras.Sequential([keras.Input((2, 2, 1)), *layers]))
    return task


def critic_shapes(task):
    return [weight.shape for weight in task.networks["critic"].initial.params.values()]


def keras_models(*shape_and_classes, **changes):
    networks = make_task(*shape_and_classes, **changes).networks
    return {name: network.keras_model for name, network in networks.items()}


def critic_update(task, weights):
    """The gradient of the critic's mean loss as one vector, and its mean metrics."""
    names = list(task.networks["critic"].initial.params)
    params = {name: ops.array(w, "float32") for name, w in zip(names, weights, strict=True)}
    inputs = {"examples": ops.array(REAL), "fakes": ops.array(FAKE), "mixes": ops.array(MIX)}

    def means(params):
        variables = {"critic": ModelVariables(params, {}, {})}
        found = task.loss_and_metrics("critic", variables, inputs, {"penalty_weight": WEIGHT})
        return {name: ops.mean(values) for name, values in found.metrics.items()}

    gradients = ops.grad(lambda params: means(params)["loss"])(params)
    flat = np.concatenate([np.ravel(gradients[name]) for name in names])
    return flat, {name: float(mean) for name, mean in means(params).items()}


def test_penalty_and_gradient_match_the_closed_form_on_a_linear_critic():
    w = np.array([0.5, -1.0, 2.0, 0.25])
    gradient, means = critic_update(task_with_critic(), [w[:, None]])
    norm, gap = np.linalg.norm(w), (FAKE - REAL).reshape(6, 4).mean(axis=0)
    assert means["critic/input_grad_norm"] == pytest.approx(norm, rel=1e-6)
    assert means["penalty"] == pytest.approx((norm - 1) ** 2, rel=1e-5)
    assert means["wasserstein"] == pytest.approx(-gap @ w, rel=1e-5)
    assert means["loss"] == pytest.approx(gap @ w + WEIGHT * (norm - 1) ** 2, rel=1e-5)
    np.testing.assert_allclose(gradient, gap + WEIGHT * 2 * (norm - 1) * w / norm, rtol=1e-5)


def differences(function, point, step):
    shifts = np.eye(len(point)) * step
    return np.array([(function(point + s) - function(point - s)) / (2 * step) for s in shifts])


@pytest.mark.parametrize(
    ("make_layer", "activation"),
    [
        (lambda: keras.layers.LeakyReLU(0.2), lambda x: np.where(x > 0, x, 0.2 * x)),
        (lambda: keras.layers.Activation("tanh"), np.tanh),
    ],
    ids=["leaky relu", "tanh"],
)
def test_penalty_and_gradient_match_finite_differences_on_an_mlp(make_layer, activation):
    task = task_with_critic(
        keras.layers.Dense(5), make_layer(), keras.layers.Dense(3), make_layer()
    )
    shapes = critic_shapes(task)
    weights = [np.random.default_rng(n).normal(size=shape) for n, shape in enumerate(shapes)]
    real, fake, mix = (values.reshape(6, -1).astype(np.float64) for values in (REAL, FAKE, MIX))

    def penalty_and_loss(flat):
        """In float64 NumPy, with no automatic derivative at either level."""
        parts = np.split(flat, np.cumsum([weight.size for weight in weights])[:-1])
        w1, b1, w2, b2, w3 = (
            part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)
        )

        def critic(x):
            return (activation(activation(x @ w1 + b1) @ w2 + b2) @ w3)[..., 0]

        slopes = [differences(critic, point, 1e-5) for point in mix * real + (1 - mix) * fake]
        penalty = np.mean((np.linalg.norm(slopes, axis=1) - 1) ** 2)
        return penalty, np.mean(critic(fake) - critic(real)) + WEIGHT * penalty

    flat = np.concatenate([weight.ravel() for weight in weights])
    gradient, means = critic_update(task, weights)
    assert (means["penalty"], means["loss"]) == pytest.approx(penalty_and_loss(flat), rel=1e-4)
    expected = differences(lambda point: penalty_and_loss(point)[1], flat, 1e-4)
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-3)


def test_a_critic_with_zero_input_gradient_gives_no_nan():
    task = make_task()
    gradient, means = critic_update(task, [np.zeros(shape) for shape in critic_shapes(task)])
    assert means["penalty"] == pytest.approx(1, abs=1e-5)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("architecture", ["mlp", "dcgan", "resnet"])
@pytest.mark.parametrize("shape", [(8, 8, 1), (28, 28, 1), (9, 14, 3)])
def test_networks_fit_the_images_and_the_critic_has_no_output_bias(architecture, shape):
    networks = keras_models(shape, model={"architecture": architecture})
    assert networks["generator"].output_shape == networks["critic"].input_shape == (None, *shape)
    assert networks["critic"].layers[-1].bias is None


@pytest.mark.parametrize("architecture", ["mlp", "dcgan", "resnet"])
def test_both_networks_of_a_conditional_job_heed_the_class(architecture):
    for model in keras_models((8, 8, 1), "ab", model={"architecture": architecture}).values():
        same = np.ones((2, *model.inputs[0].shape[1:]), np.float32)
        one, other = model([same, np.eye(2, dtype=np.float32)])
        assert not np.allclose(one, other)


def test_the_seed_fixes_the_first_weights():
    first, same, other = (
        np.concatenate([w.ravel() for w in keras_models(seed=seed)["critic"].get_weights()])
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("architecture", ["mlp", "dcgan", "resnet"])
def test_an_exported_generator_has_only_keras_layers(architecture):
    generator = make_task(
        (8, 8, 1), model={"architecture": architecture}
    )._gan.build_float32_generator()
    assert {type(layer).__module__.split(".")[0] for layer in generator.layers} == {"keras"}


def losses_of(task, w, task_state=None):
    """Each network's metrics, with a linear critic."""
    [name] = task.networks["critic"].initial.params
    critic = ModelVariables({name: ops.array(w[:, None], "float32")}, {}, {}, task_state or {})
    variables = {"critic": critic, "generator": task.networks["generator"].initial}
    inputs = {"examples": REAL, "fakes": FAKE, "mixes": MIX, "latents": np.zeros((6, 4), "float32")}
    given = {name: ops.array(it) for name, it in inputs.items()}, task.hyperparams(task._spec)
    found = {n: task.loss_and_metrics(n, variables, *given).metrics for n in variables}
    return {n: {name: np.asarray(it) for name, it in own.items()} for n, own in found.items()}


def test_the_relativistic_losses_match_their_closed_form_on_a_linear_critic():
    w = np.array([0.5, -1.0, 2.0, 0.25])
    found = losses_of(task_with_critic(objective="relativistic", lipschitz={"weight": 3}), w)
    real, fake = REAL.reshape(6, 4) @ w, FAKE.reshape(6, 4) @ w
    expected = np.log1p(np.exp(fake - real)) + 3 / 2 * (w @ w + w @ w)
    np.testing.assert_allclose(found["critic"]["loss"], expected, rtol=1e-5)
    np.testing.assert_allclose(found["critic"]["critic/r2"], w @ w, rtol=1e-5)
    # A new generator turns a latent of zeros into an image of zeros, which scores 0.
    np.testing.assert_allclose(found["generator"]["loss"], np.log1p(np.exp(real)), rtol=1e-5)


def test_a_lazy_penalty_weighs_as_much_in_all_as_one_in_every_update():
    w, lazy = np.array([0.5, -1.0, 2.0, 0.25]), task_with_critic(lipschitz={"every": 4})
    state, total = lazy.initial_task_state("critic"), 0
    for _ in range(8):
        metrics = losses_of(lazy, w, {n: ops.array(it) for n, it in state.items()})["critic"]
        state, _ = lazy.next_task_state(
            "critic", state, {n: it.mean() for n, it in metrics.items()}
        )
        total += metrics["loss"]
    usual = losses_of(task_with_critic(), w)["critic"]["loss"]
    np.testing.assert_allclose(total / 8, usual, rtol=1e-5)


def test_spectral_normalisation_bounds_the_critic_s_slope_and_follows_from_the_seed():
    critic, again = (make_task(lipschitz="spectral_norm").networks["critic"] for _ in range(2))
    np.testing.assert_equal(*(it.keras_model.get_weights() for it in (critic, again)))
    large = {name: 50 * ops.array(w) for name, w in critic.initial.params.items()}
    variables = critic.initial._replace(params=large)
    for _ in range(20):
        variables = variables._replace(layer_state=critic(variables, REAL).layer_state)
    slopes = ops.grad(lambda x: critic(variables, x).outputs)(ops.array(REAL))
    norms = np.linalg.norm(np.reshape(slopes, (6, 4)), axis=1)
    assert 0 < norms.min() <= norms.max() <= 1  # kernels that large would give thousands


@pytest.mark.parametrize("shape", [(8, 8, 1), (28, 20, 3), (70, 70, 3)])
def test_r3gan_fits_any_image_and_its_blocks_start_as_the_identity(shape):
    model = {"architecture": "r3gan", "width": 32, "blocks": 1, "depth": None}
    models = keras_models(shape, model=model)
    assert (models["generator"].output_shape, models["critic"].output_shape) == (
        (None, *shape),
        (None, 1),
    )
    assert models["critic"].get_layer("from_image").filters == (32 if shape[0] <= 32 else 16)
    for network in models.values():
        assert not np.any(network.get_layer("stage_1_block_1_reduce").kernel)
        assert network.get_layer("stage_2_block_1_mix").kernel.shape[2] == 16
