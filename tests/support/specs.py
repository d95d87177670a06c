from gradrail._spec.documents import merge

TINY = {
    "task": "wgan",
    "data": {"builtin": "digits"},
    "model": {"architecture": "mlp", "width": 16, "depth": 2, "latent": 4},
    "critic_steps": 2,
    "batch_size": 16,
    "steps": 100,
    "eval": {"samples": 50},
}
# 50 examples: 2 replicas divide them, and 3 and 8 do not. The eighth has one and six paddings.
AGREEMENT = {
    "batch_size": 50,
    "steps": 10,
    "optimizer": {"name": "sgd", "learning_rate": 0.1, "momentum": 0.5, "schedule": "constant"},
    "clipping": {"method": "global_norm", "threshold": 0.05},
}
ENDLESS = 10**9


def tiny(**changes):
    """A spec that compiles and trains quickly."""
    return merge(TINY, changes)


def tiny_classifier(**changes):
    spec = {"task": "classifier", "data": {"builtin": "digits"}, "batch_size": 16, "steps": 20}
    return merge({**spec, "model": {"architecture": "cnn", "width": 4}}, changes)


def tiny_language_model(architecture="lstm", **changes):
    model = {"architecture": architecture, "width": 16, "depth": 2, "sequence_length": 8}
    spec = {"task": "language_model", "data": {"dataset": "0"}, "batch_size": 16, "steps": 20}
    return merge({**spec, "model": model, "eval": {"samples": 50}}, changes)


def tiny_fine_tuning(**changes):
    model = {"pretrained": {"dataset": "0"}, "lora": {"rank": 4}, "sequence_length": 64}
    spec = {"task": "language_model", "data": {"dataset": "0"}, "model": model, "steps": 20}
    rest = {"optimizer": {"learning_rate": 1e-2}, "eval": {"answer_tokens": 6}}
    return merge(spec | rest, changes)


def tiny_tabular(**changes):
    spec = {"task": "tabular", "data": {"dataset": "0"}, "batch_size": 50, "steps": 20}
    return merge({**spec, "model": {"width": 16}, "eval": {"samples": 50}}, changes)


def untimed(steps):
    """Steps as text without their times, so that equal means bit for bit, NaN included."""
    return [{k: repr(v) for k, v in step.items() if k != "step_ms"} for step in steps]
