"""Scores in DINOv2's features, and the search for copies."""

import json

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import polynomial_kernel

from gradrail._protocol import WorkerConfig
from gradrail._spec.pretrained import PretrainedUse
from gradrail._spec.wgan import FEATURE_METRICS, GanEvaluation
from gradrail.trainer.data.dataset import Dataset
from gradrail.trainer.data.encoding import Pixels
from gradrail.trainer.data.pretrained import PretrainedFiles, open_pretrained
from gradrail.trainer.engines import load_backend
from gradrail.trainer.errors import InputError
from gradrail.trainer.evaluation.distances import kernel_distance
from gradrail.trainer.evaluation.features import FeatureScorer
from gradrail.trainer.evaluation.nearest import NearestImages
from tests.support import dinov2
from tests.support.specs import tiny
from tests.support.training import Run

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[..., None] * 16, DIGITS.target
IN_FEATURES = {"features": {"dataset": "0"}, "feature_size": 28}


def image_set(images, **more):
    return Dataset(images, Pixels(shape=images.shape[1:], black=0, white=255), **more)


def scorer_of(folder, images, side=28, model="tiny", cache=None, **changes):
    if model == dinov2.SMALL:
        files = open_pretrained(PretrainedUse("features", model, None), WorkerConfig(), folder)
    else:
        dinov2.write_model(folder, model, **changes)
        files = PretrainedFiles(model, lambda _: folder, cache=cache)
    config = GanEvaluation(feature_size=side)
    return FeatureScorer(config, image_set(images, pretrained=files), load_backend().compile)


@pytest.mark.parametrize(
    ("model", "side"),
    [pytest.param(*it, marks=[pytest.mark.long] * (dinov2.SMALL in it)) for it in dinov2.CASES],
)
def test_features_are_those_of_transformers(tmp_path, model, side):
    found = scorer_of(tmp_path / "m", dinov2.some_images(), side, model).extract(
        dinov2.some_images()
    )
    np.testing.assert_allclose(found, np.load(dinov2.RECORDED)[f"{model} {side}"], atol=1e-4)


def test_the_kernel_distance_is_the_unbiased_one_of_scikit_learn_s_kernel():
    real, fake = (np.random.default_rng(n).normal(n / 4, size=(600 + n, 7)) for n in (0, 1))
    within = [polynomial_kernel(it)[~np.eye(len(it), dtype=bool)].mean() for it in (real, fake)]
    expected = sum(within) - 2 * polynomial_kernel(real, fake).mean()
    assert kernel_distance(real, fake).mean == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("shift", [0, 0.5])
def test_the_kernel_distance_s_interval_holds_the_true_value(shift):
    random = np.random.default_rng(0)
    found = [
        kernel_distance(random.normal(size=(150, 384)), random.normal(shift, size=(100, 384)))
        for _ in range(300)
    ]
    means, errors = np.array(found).T
    assert np.mean(abs(means - means.mean()) < 1.96 * errors) > 0.92
    assert errors.mean() < 1.7 * means.std()


@pytest.mark.long
def test_blur_noise_and_dropped_classes_each_move_the_right_score(tmp_path):
    order = np.random.default_rng(0).permutation(len(IMAGES))
    real, (fresh, others) = IMAGES[order[:200]], np.split(order[200:], [200])
    scorer = scorer_of(tmp_path, real, 56, dinov2.SMALL)
    sound, blurred, noisy, narrow = (
        scorer.score([images])
        for images in (
            IMAGES[fresh],
            gaussian_filter(IMAGES[fresh], 1, axes=(1, 2)),
            IMAGES[fresh] + np.random.default_rng(0).normal(0, 60, real.shape),
            IMAGES[others[LABELS[others] < 3][:200]],
        )
    )
    assert sound.kd_interval[0] < 0 < sound.kd_interval[1]
    for spoilt in (blurred, noisy, narrow):
        assert spoilt.fd_dinov2 > 1.5 * sound.fd_dinov2
        assert spoilt.kd_interval[0] > sound.kd_interval[1]
    assert max(blurred.precision_dinov2, noisy.precision_dinov2) < sound.precision_dinov2 / 2
    assert narrow.precision_dinov2 > sound.precision_dinov2 - 0.1
    assert narrow.recall_dinov2 < sound.recall_dinov2 - 0.2


def test_real_features_are_cached_by_the_images_and_the_model(tmp_path):
    def cached_after(name, images, **changes):
        scores = scorer_of(tmp_path / name, images, cache=tmp_path, **changes).score([IMAGES[:20]])
        return len([*tmp_path.glob("features-*")]), scores.fd_dinov2

    first = cached_after("a", IMAGES[:50])
    assert cached_after("b", IMAGES[:50]) == first
    [file] = tmp_path.glob("features-*")
    np.savez(file, features=np.load(file)["features"] + 1)
    assert cached_after("c", IMAGES[:50])[1] > first[1] + 10
    file.write_bytes(b"damaged")
    assert cached_after("d", IMAGES[:50]) == first
    assert cached_after("e", IMAGES[1:51])[0] == 2
    assert cached_after("f", IMAGES[:50], layer_norm_eps=0.1)[0] == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "vit"}, "has the architecture 'vit'.* one of: dinov2"),
        ({"hidden_size": 48}, "its config.json calls for"),
        ({"num_attention_heads": 5}, "number of heads"),
    ],
)
def test_another_model_is_refused_by_its_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        scorer_of(tmp_path / "m", IMAGES, **changes)


def test_copies_are_found_through_noise_mirrors_and_duplicates():
    known, fresh = IMAGES[:1000], IMAGES[1000:]
    copies = known[:100] + np.random.default_rng(0).normal(0, 3, known[:100].shape)
    plain = NearestImages(image_set(np.concatenate([known, known])), 10_000, is_mirrored=False)
    found = plain.of(np.concatenate([copies, fresh[:300]]))
    assert (found.copies, plain.of(fresh).copies) == (0.25, 0)
    np.testing.assert_array_equal(plain.images(found.indices[:100, 0]), known[:100])
    mirrored = NearestImages(image_set(known), 10_000, is_mirrored=True)
    assert [it.of(copies[:, :, ::-1]).copies for it in (plain, mirrored)] == [0, 1]


def test_a_job_reports_its_scores_and_an_evaluation_of_its_checkpoint_repeats_them(tmp_path):
    base, spec = dinov2.write_model(tmp_path / "dino"), tiny(steps=10, eval=IN_FEATURES)
    run = Run(spec, tmp_path / "run", base=base)
    scores = json.loads((run.folder / "10/scores.json").read_text())
    last = {name: run.steps[-1][name] for name in FEATURE_METRICS}
    assert last["eval/kd_dinov2/low"] < last["eval/kd_dinov2"] < last["eval/kd_dinov2/high"]
    assert run.saved[10].score == scores["fd_dinov2"] == last["eval/fd_dinov2"]
    method = [scores[key] for key in ("extractor", "resizing", "samples", "real_images")]
    assert method == ["dino", "8-bit RGB, bicubic to 28 x 28", 50, 50]
    assert "nearest.png" in run.saved[10].files

    spec = tiny(steps=1, eval=IN_FEATURES | {"only": True}, init_from={"job": "a"})
    again = Run(spec, tmp_path / "again", base=base, after=(run, 10), inherited=True)
    assert {name: again.steps[0][name] for name in FEATURE_METRICS} == last
    np.testing.assert_array_equal(again.flat(1, "generator/ema"), run.flat(10, "generator/ema"))


def test_a_private_job_is_scored_on_public_images_and_shows_none_of_its_own(tmp_path):
    np.save(public := tmp_path / "public.npy", DIGITS.images[:40])
    evaluation = IN_FEATURES | {"data": {"dataset": "1"}}
    spec = tiny(steps=2, eval=evaluation, privacy={"epsilon": 3, "examples": 1797})
    run = Run(spec, tmp_path / "run", base=dinov2.write_model(tmp_path / "dino"), public=public)
    scores = json.loads((run.folder / "2/scores.json").read_text())
    assert (scores["reference"], scores["real_images"]) == ("eval.data", 40)
    assert "nearest.png" not in run.saved[2].files
    assert "eval/copies" not in run.steps[-1]
