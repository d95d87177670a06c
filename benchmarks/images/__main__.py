"""GANs of images, through the service: `python -m benchmarks.images DATA [PART...]`.

`PEERS` names the environment that `make bench` installs.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_images

from gradrail._protocol import WorkerConfig
from gradrail._spec.documents import merge, read_document
from gradrail._spec.pretrained import PretrainedUse
from gradrail._spec.wgan import GanEvaluation
from gradrail.resources import Job
from tests.support.cluster import environment
from tests.support.dinov2 import SMALL
from tests.support.waiting import eventually

from ..real_files import Bench, main
from ..scores import pixel_distance, score_images

PEER_PYTHON = Path(os.environ.get("PEERS", ".venv/peers"), "bin/python")
OUT = Path("out")
Curve = list[tuple[float, float]]


def peer(function: str, **arguments: Any) -> Any:
    command = [PEER_PYTHON, "-m", "benchmarks.images.peer", function]
    return json.loads(subprocess.check_output([*command, json.dumps(arguments, default=str)]))


def saved(bench: Bench, name: str, images: np.ndarray) -> Path:
    np.save(path := bench.folder / f"{name}.npy", images)
    return path


def cifar10(bench: Bench) -> np.ndarray:
    """Returns the 500 images, class by class."""
    files = sorted((bench.data / "cifar10").glob("*/*.jpg"))
    return np.stack([np.asarray(Image.open(file)) for file in files])


def written_by_init(bench: Bench, data: Path) -> dict[str, Any]:
    out = bench.folder / f"{data.stem}.yaml"
    command = [sys.executable, "-Pm", "gradrail", "init", data, "--out", out]
    subprocess.run(command, env=environment(), check=True, stdout=subprocess.DEVNULL)
    return merge(read_document(out), {"data": {"path": str(data)}})


def agreement(bench: Bench) -> None:
    """Compares with `transformers` and torchmetrics, and then spoils the images in four ways."""
    from gradrail.trainer.data.dataset import Dataset
    from gradrail.trainer.data.encoding import Pixels
    from gradrail.trainer.data.pretrained import open_pretrained
    from gradrail.trainer.engines import load_backend
    from gradrail.trainer.evaluation.features import FeatureScorer
    from gradrail.trainer.evaluation.nearest import NearestImages

    images, random = cifar10(bench), np.random.default_rng(0)
    real, fresh = images[0::5], images[1::5]
    files = open_pretrained(PretrainedUse("features", SMALL, None), WorkerConfig(), bench.folder)
    data = Dataset(real, Pixels(shape=real.shape[1:], black=0, white=255), pretrained=files)
    scorer = FeatureScorer(GanEvaluation(), data, load_backend().compile)
    sets = {
        "other real images": fresh,
        "blurred": gaussian_filter(fresh.astype(float), 1.5, axes=(1, 2)),
        "noisy": fresh + random.normal(0, 30, fresh.shape),
        "three classes of ten": np.delete(images[:150], np.s_[::5], axis=0)[:100],
        "half of them copies": np.concatenate([real[::2], fresh[1::2]]),
    }
    scores = {name: scorer.score([own]) for name, own in sets.items()}
    nearest = NearestImages(data, len(real), is_mirrored=False)
    for name, own in scores.items():
        print(f"{name}: copies {nearest.of(sets[name]).copies:.2f}, {own.summary}")
    sound, *spoilt, _ = scores.values()
    bench.expect(all(it.kd_interval[0] > sound.kd_dinov2 for it in spoilt), "each flaw is seen")

    given = {"real": saved(bench, "real", real), "fake": saved(bench, "fresh", fresh)}
    theirs = peer("distances", model=SMALL, out=(out := bench.folder / "features.npy"), **given)
    gap = np.abs(scorer.extract(real) - np.load(out)).max()
    print(f"Largest gap between features: {gap:.1e}")
    bench.expect(gap <= 1e-4, "the features equal those of transformers to 1e-4")
    for name, value in theirs.items():
        print(f"{name}: {getattr(sound, name):.6f}, and by torchmetrics {value:.6f}")
        bench.expect(np.isclose(getattr(sound, name), value, 1e-4, 1e-5), f"{name} is theirs")


def augmentation(bench: Bench) -> None:
    """Trains on 400 CIFAR-10 images, and scores against the other 100."""
    images, means = cifar10(bench), {}
    training = saved(bench, "training", np.delete(images, np.s_[::5], axis=0))
    held_out = {"path": str(saved(bench, "held-out", images[::5]))}
    evaluation = {"every": 10**6, "features": SMALL, "feature_samples": 200, "data": held_out}
    spec = merge(written_by_init(bench, training), {"eval": evaluation, "steps": 7000})
    grid = {"augment": ["none", "diffaugment", "adaptive"], "seed": range(3)}
    with bench.worker_on_each_core():
        jobs = bench.client.wait_group(bench.client.sweep(spec, grid)).jobs
    for method in grid["augment"]:
        own = [job.latest for job in jobs if job.spec["augment"] == method]
        means[method] = np.mean(distances := [it["eval/kd_dinov2"] for it in own])
        print(
            f"{method}: {np.round(distances, 1)}, {means[method] / means['none']:.0%} of none's.",
            f"The critic's overfitting: {np.mean([it['eval/critic_overfit'] for it in own]):.2f}.",
            f"Strength: {np.mean([it.get('augment/strength', np.nan) for it in own]):.2f}.",
        )
    bench.expect(min(means.values()) <= 0.75 * means["none"], "augmentation saves a quarter")


def curve_of(bench: Bench, name: str, spec: dict[str, Any], real: np.ndarray) -> tuple[Job, Curve]:
    """Returns each checkpoint's pixel distance, by the seconds since the job was queued."""
    job, curve = bench.run(name, merge(spec, {"checkpoints": {"keep": 20}})), []
    for checkpoint in bench.client.checkpoints(job):
        if checkpoint.step:
            bench.client.download(job, bench.folder, step=checkpoint.step, names=["samples.npy"])
            seconds = (checkpoint.created_at - job.created_at).total_seconds()
            curve.append((seconds, pixel_distance(np.load(bench.folder / "samples.npy"), real)))
    return job, curve


def race(bench: Bench) -> None:
    """Writes the plot `out/time-to-quality.png`, and the winner's samples beside it."""
    (real, digits), data = bench.mnist(), bench.data / "mnist"
    specs = {
        "Gradrail, as `init` writes it": written_by_init(bench, data),
        "Gradrail, a bare spec": {"task": "wgan", "data": {"path": str(data)}, "steps": 2000},
    }
    jobs, found = zip(*(curve_of(bench, *named, real) for named in specs.items()), strict=True)
    curves = dict(zip(specs, found, strict=True))
    scaled = saved(bench, "scaled", np.float32(real[..., None] / 127.5 - 1))
    for name, python, module, *mode in (
        ("Keras, WGAN-GP", sys.executable, "keras_peer", "plain"),
        ("PyTorch, WGAN-GP", PEER_PYTHON, "torch_peer"),
    ):
        (folder := bench.folder / module).mkdir()
        command = [python, "-m", f"benchmarks.speed.{module}", "race", scaled, "2000", folder]
        began = time.time()
        subprocess.run([*command, *mode], check=True, stderr=subprocess.DEVNULL)
        curves[name] = sorted(
            (float(file.stem) - began, pixel_distance(127.5 * (np.load(file) + 1), real))
            for file in folder.iterdir()
        )
    for name, curve in curves.items():
        print(f"{name}:", *(f"{share:.2%} at {seconds:.0f} s," for seconds, share in curve))
    ours, bare, plain, _ = curves.values()
    result = bench.folder / next(iter(specs))
    many = bench.client.sample(jobs[0], len(real), seed=1)
    print(f"With {len(many):,} samples in place of 2,000: {pixel_distance(many, real):.2%}")
    print(score_images(np.load(result / "samples.npy"), real, digits))
    bench.expect(ours[-1][1] <= 0.02, "MNIST's distance is at most 2%")
    bench.expect(ours[-1][0] <= bare[-1][0], "it takes no longer than a bare spec")
    reached = min((seconds for seconds, share in ours if share <= plain[-1][1]), default=np.inf)
    bench.expect(reached <= plain[-1][0] / 3, "the plain loop's score takes a third of its time")
    OUT.mkdir(exist_ok=True)
    peer("plot", curves=curves, out=OUT / "time-to-quality.png")
    Image.open(result / "samples.png").save(OUT / "mnist.png", optimize=True)


def patches(count: int, side: int) -> np.ndarray:
    """Returns random squares of scikit-learn's two photographs."""
    photographs, random = load_sample_images().images, np.random.default_rng(0)
    corners = random.integers(np.array(photographs[0].shape[:2]) - side, size=(count, 2))
    return np.stack([photographs[n % 2][y:, x:][:side, :side] for n, (y, x) in enumerate(corners)])


def untuned(bench: Bench) -> None:
    """Gives both specs a fifth of their steps, on images that no setting was chosen on."""
    data = saved(bench, "patches", patches(5000, 32))
    evaluation = {"every": 10**6, "features": SMALL, "feature_samples": 200}
    bare, found = {"task": "wgan", "data": {"path": str(data)}, "steps": 2000}, []
    for name, spec in (("init", written_by_init(bench, data)), ("bare", bare)):
        job = bench.run(name, merge(spec, {"eval": evaluation, "steps": spec["steps"] // 5}))
        found.append(job.latest["eval/kd_dinov2"])
    bench.expect(found[0] < found[1], "what `init` writes is better on other images too")


def streamed(bench: Bench) -> None:
    """Trains on 500 and on 5,000 pictures of 256 x 256 from `data.uri`."""
    bench.cluster.start_worker("--allow-uri", f"file://{bench.folder}")
    eventually(lambda: any(worker.uri_prefixes for worker in bench.client.workers()))
    peaks = []
    for count in (500, 5000):
        (folder := bench.folder / f"pictures-{count}").mkdir()
        for number, picture in enumerate(patches(count, 256)):
            Image.fromarray(picture).save(folder / f"{number}.jpg")
        spec = {"task": "wgan", "data": {"uri": f"file://{folder}/", "kind": "images", "size": 256}}
        spec |= {"objective": "relativistic", "augment": "adaptive", "model": {"width": 8}}
        job, peak = bench.client.submit(spec | {"batch_size": 16, "steps": 20}), 0
        while not (job := bench.client.show(job)).finished:
            peak = max(peak, *map(resident_bytes, psutil.Process().children(recursive=True)))
            time.sleep(0.1)
        assert job.state == "succeeded", job.reason
        print(
            f"{count:,} pictures, {count * 3 * 256**2 / 1e9:.1f} GB as pixels: {peak / 1e9:.2f} GB"
        )
        peaks.append(peak)
    bench.expect(peaks[1] < 1.15 * peaks[0], "ten times the pictures take hardly more memory")


def resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


if __name__ == "__main__":
    main(agreement, augmentation, race, untuned, streamed)
