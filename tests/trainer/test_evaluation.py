import io

import numpy as np
import pytest
from PIL import Image
from scipy.linalg import sqrtm

from gradrail.trainer.data import builtin
from gradrail.trainer.data.tables.columns import Column
from gradrail.trainer.data.tables.table import TableEncoding
from gradrail.trainer.evaluation import tables
from gradrail.trainer.evaluation.bigrams import bigram_loss
from gradrail.trainer.evaluation.distances import Reference
from gradrail.trainer.results.timeline import MAX_FRAMES, Timeline

RING = builtin.eight_gaussians().examples.astype(np.float64)
OTHERS = RING[8000:10_000]


@pytest.fixture(scope="module")
def ring():
    return Reference(RING[:2000])


@pytest.mark.parametrize("count", [500, 4], ids=["more rows than features", "fewer"])
def test_frechet_distance_matches_the_closed_form_for_a_shifted_and_scaled_copy(count):
    rows = np.random.default_rng(0).normal(size=(count, 5)) @ np.tri(5)
    rows -= rows.mean(axis=0)
    expected = 25 + (3 - 1) ** 2 * rows.var(axis=0, ddof=1).sum()
    assert Reference(rows).frechet(3 * rows + [3, 0, 4, 0, 0]) == pytest.approx(expected)


def test_frechet_distance_matches_the_matrix_root_for_unrelated_rows():
    random = np.random.default_rng(0)
    one, other = (random.normal(size=(200, 4)) @ random.normal(size=(4, 4)) for _ in range(2))
    a, b = np.cov(one.T), np.cov(other.T)
    expected = np.square(one.mean(0) - other.mean(0)).sum() + np.trace(a + b - 2 * sqrtm(a @ b))
    assert Reference(one).frechet(other) == pytest.approx(expected)


def test_more_of_the_same_data_scores_well(ring):
    assert ring.neighbourhoods(OTHERS) == pytest.approx((1, 1, 1), abs=0.08)
    assert ring.coverage(OTHERS) == pytest.approx(1)


def test_missing_modes_lower_recall_and_coverage(ring):
    half = OTHERS[np.arange(2000) % 8 < 4]
    assert ring.neighbourhoods(half)[:2] == pytest.approx((1, 0.5), abs=0.08)
    assert ring.coverage(half) == pytest.approx(0.5)


def test_stray_samples_lower_precision(ring):
    stray = np.concatenate([OTHERS[:1000], OTHERS[1000:] + 9])
    assert ring.neighbourhoods(stray)[:2] == pytest.approx((0.5, 1), abs=0.08)


def test_a_few_samples_repeated_have_no_diversity(ring):
    assert ring.neighbourhoods(np.tile(OTHERS[:40], (50, 1)))[2] < 1e-4


def test_column_distances_are_total_variation_and_kolmogorov_smirnov():
    columns = [
        Column(name="kind\n", type="categorical", values=["a", "b", "c", "d"]),
        Column(name="size", type="integer", values=[1, 2, 3, 4]),
    ]
    real, fake = np.array([[0, 0], [2, 2]]), np.array([[1, 1], [3, 3]])
    assert tables.column_distances(TableEncoding(shape=[8], columns=columns), real, fake) == {
        "eval/column/kind ": 1.0,
        "eval/column/size": 0.5,
        "eval/column_distance": 0.75,
    }


def test_detection_sees_a_broken_link_between_columns_that_are_each_right():
    first, second, third = np.random.default_rng(0).integers(10, size=(3, 600, 1))
    real = np.hstack([first, first])
    assert tables.detection(real, np.hstack([second, second])) == pytest.approx(0.5, abs=0.06)
    assert tables.detection(real, np.hstack([second, third])) > 0.9


def test_a_timeline_keeps_its_first_and_last_frames_and_spreads_the_rest():
    timeline = Timeline({})
    for step in range(1, 201):
        timeline.add(step, Image.new("L", (4, 4), step))
    steps = list(timeline.frames)
    assert (len(steps), steps[0], steps[-1]) == (MAX_FRAMES, 1, 200)
    assert np.diff(steps).max() <= 32
    assert [Image.open(io.BytesIO(f)).getpixel((9, 9)) for f in timeline.frames.values()] == steps


def test_the_bigram_loss_is_the_entropy_of_a_chain():
    steps = np.random.default_rng(0).choice([1, 2], size=(2, 500, 40), p=[0.9, 0.1])
    training, held_out = steps.cumsum(axis=2) % 7
    entropy = -(0.9 * np.log(0.9) + 0.1 * np.log(0.1))
    assert bigram_loss(training, held_out, np.full(7, 1 / 7)) == pytest.approx(entropy, abs=0.015)
