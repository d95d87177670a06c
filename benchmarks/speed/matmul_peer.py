"""Answers as a peer does, with the operations a second of large matrix multiplications in JAX."""

import sys
import time

import jax

side = 2048 if jax.default_backend() == "cpu" else 8192
matrix, multiply = jax.random.normal(jax.random.key(0), (side, side)), jax.jit(lambda it: it @ it)
multiply(matrix).block_until_ready()
print("ready", flush=True)
for line in sys.stdin:
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < float(line):
        multiply(matrix).block_until_ready()
        count += 1
    print(2 * side**3 * count / (time.perf_counter() - began), flush=True)
