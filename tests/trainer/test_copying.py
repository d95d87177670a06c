"""The privacy tests fail a model that copies, and pass one that has learnt the population."""

import numpy as np
import pytest

from gradrail.trainer.data.tables.table import take
from gradrail.trainer.evaluation.copying import CopyTests


def population(count, seed, numbers=5, categories=3):
    random = np.random.default_rng(seed)
    shared = random.normal(size=count)
    cells = {f"x{n}": (shared + random.normal(size=count)).round(3) for n in range(numbers)}
    return cells | {
        f"c{n}": random.choice([*"abcde"], count).astype(object) for n in range(categories)
    }


def failed(training, synthetic, held_out):
    return {test.name for test in CopyTests(training, held_out).run(synthetic) if not test.passed}


@pytest.mark.parametrize("count", [30, 300, 5000])
@pytest.mark.parametrize("shape", [(5, 3), (1, 0), (0, 2), (0, 4), (2, 1)])
def test_new_rows_of_the_same_population_pass(count, shape):
    training, held_out, new = (population(n, n, *shape) for n in (count, count // 10, 2000))
    assert failed(training, new, held_out) == set()


def test_copies_fail_whether_exact_or_blurred_or_few_or_with_nothing_held_out():
    training, held_out, new = population(1000, 0), population(200, 1), population(2000, 2)
    random = np.random.default_rng(3)
    copies = take(training, random.integers(1000, size=2000))
    blurred = copies | {f"x{n}": copies[f"x{n}"] + random.normal(0, 0.02, 2000) for n in range(5)}
    few = {name: np.concatenate([copies[name][:60], new[name][60:]]) for name in new}
    near = {"near_copies", "closest_record", "membership"}
    assert failed(training, copies, held_out) >= {"exact_copies", "near_copies", "membership"}
    assert {"near_copies", "membership"} <= failed(training, blurred, held_out) <= near
    assert failed(training, few, held_out) == {"exact_copies"}
    assert failed(training, blurred, take(held_out, slice(0))) == {"near_copies"}
