"""Engines compute gradients and run steps on devices. Only they import TensorFlow or JAX."""

from .interface import Backend


def load_backend() -> type[Backend]:
    """Imports the engine that is Keras's backend, which takes some seconds and may claim a TPU."""
    import keras

    if keras.config.backend() == "jax":
        from .jax.backend import JaxBackend

        return JaxBackend
    from .tensorflow.backend import TensorFlowBackend

    return TensorFlowBackend
