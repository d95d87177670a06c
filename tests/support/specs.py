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
ENDLESS = 10**9


def tiny(**changes):
    """A spec that compiles and trains quickly."""
    return merge(TINY, changes)


def untimed(steps):
    """Steps as text without their times, so that equal means bit for bit, NaN included."""
    return [{k: repr(v) for k, v in step.items() if k != "step_ms"} for step in steps]
