"""Trains one attempt of a job, through `loop.train`. Only this part imports TensorFlow or JAX."""
