"""The sound jobs that are sabotaged, each with a yardstick that is independent of any verdict."""

import gzip
import itertools
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import sqrtm
from sklearn.datasets import load_digits, make_classification, make_friedman1

from gradrail._spec.documents import merge

Array = NDArray[Any]
Spec = dict[str, Any]


class Trial(NamedTuple):
    spec: Spec
    score: Callable[[Path, dict[str, float]], float]
    """Takes the result's folder and the metrics of its step. Higher is better."""
    repaired: float
    """A result that scores at least this is as good as the sound job's."""
    ruined: float
    """A result that scores no more than this is ruined."""

    def but(self, **changes: Any) -> "Trial":
        return self._replace(spec=merge(self.spec, changes))


class Jobs:
    """Makes the jobs of one seed. Each takes a function that may spoil its data in place."""

    _files = itertools.count()

    def __init__(self, data: Path, folder: Path, seed: int) -> None:
        self._data, self._folder, self.seed = data, folder, seed
        self.random = np.random.default_rng(seed)

    def digits(self, spoil: Callable[[Array, Array], Any] | None = None) -> Trial:
        found = load_digits()
        return self._classifier(found.images, found.target, spoil, repaired=0.9, ruined=0.4)

    def mnist(self, spoil: Callable[[Array, Array], Any] | None = None) -> Trial:
        trial = self._classifier(*self._mnist, spoil, repaired=0.9, ruined=0.4)
        return trial.but(model={"architecture": "cnn", "width": 8}, steps=400)

    def points(self, spoil: Callable[[Array, Array], Any] | None = None) -> Trial:
        """Three classes, which only the first three of six features tell apart."""
        x, y = make_classification(
            3000, 6, n_informative=3, n_redundant=0, n_classes=3, n_clusters_per_class=1,
            class_sep=1.5, shuffle=False, random_state=0,
        )  # fmt: skip
        order = np.random.default_rng(0).permutation(len(x))
        return self._classifier(x[order], y[order], spoil, repaired=0.88, ruined=0.55)

    def adult(self, spoil: Callable[[pd.DataFrame], Any] | None = None) -> Trial:
        table = pd.read_csv(self._data / "tables/adult.csv", nrows=8000)
        table.columns = [*table.columns[:-1], "label"]
        if spoil:
            spoil(table)
        table.to_csv(path := self._path(".csv"), index=False)
        spec = {"task": "classifier", "data": {"path": str(path), "label": "label"}, "steps": 600}

        def gain(_: Path, metrics: dict[str, float]) -> float:
            return metrics.get("eval/auc", 0.5)

        return self._trial(spec, gain, repaired=0.87, ruined=0.6)

    def regression(self, spoil: Callable[[Array, Array], Any] | None = None) -> Trial:
        """The yardstick is the exported model's R² on clean examples that it never saw."""
        x, y = make_friedman1(4000, noise=1, random_state=0)
        given = x[:3000].copy(), y[:3000].copy()
        if spoil:
            spoil(*given)
        np.savez(path := self._path(".npz"), x=given[0], y=given[1])

        def r2(result: Path, _: dict[str, float]) -> float:
            import keras

            model = keras.saving.load_model(result / "model.keras", compile=False)
            return float(1 - np.mean((np.ravel(model(x[3000:])) - y[3000:]) ** 2) / y.var())

        spec = {"task": "regression", "data": {"path": str(path)}, "steps": 1000}
        return self._trial(spec, r2, repaired=0.8, ruined=0.2)

    def vae(self) -> Trial:
        """Giving the mean image scores -27."""
        code = Path(__file__).parents[2] / "examples/own-model/vae.py"
        spec = {"task": "custom", "code": {"path": str(code)}, "data": {"builtin": "digits"}}
        spec |= {"steps": 1000}
        return self._trial(spec, lambda _, m: -m.get("eval/loss", np.inf), -25.5, ruined=-26.8)

    def text(self, spoil: Callable[[str], str] | None = None, architecture: str = "lstm") -> Trial:
        text = (self._data / "tinyshakespeare.txt").read_text()[:300_000]
        (path := self._path(".txt")).write_text(spoil(text) if spoil else text)
        model = {"architecture": architecture, "width": 64, "depth": 1, "sequence_length": 32}
        spec = {"task": "language_model", "data": {"path": str(path)}, "model": model}
        spec |= {"steps": 600, "eval": {"samples": 300}}
        return self._trial(spec, lambda _, m: -m.get("eval/loss", np.inf), -2.35, ruined=-3.1)

    def gan_points(self, spoil: Callable[[Array], Any] | None = None) -> Trial:
        """A noisy helix, whose three features depend on each other."""
        turn, noise = np.random.default_rng(0).uniform(0, 6, 4000), np.random.default_rng(1)
        x = np.stack([np.cos(turn), np.sin(turn), turn], 1) + noise.normal(0, 0.05, (4000, 3))
        trial = self._gan(x, spoil, standardise=True)
        return trial.but(model={"width": 64, "latent": 8}, batch_size=128)

    def gan_digits(self, spoil: Callable[[Array], Any] | None = None) -> Trial:
        trial = self._gan(load_digits().images, spoil, standardise=False)
        return trial.but(model={"architecture": "mlp", "width": 64, "latent": 16})

    def gan_table(self, name: str) -> Trial:
        spec = {"task": "wgan", "data": {"path": str(self._data / "tables" / name)}, "steps": 1500}
        spec |= {"model": {"width": 64}, "batch_size": 128, "eval": {"every": 250}}
        return self._trial(spec, lambda _, m: -m.get("eval/frechet_columns", np.inf), -0.1, -0.8)

    def private_digits(self) -> Trial:
        found, trial = load_digits(), self.digits()
        np.savez(own := self._path(".npz"), x=found.images[:1400], y=found.target[:1400])
        np.savez(public := self._path(".npz"), x=found.images[1400:], y=found.target[1400:])
        return trial._replace(repaired=0.7).but(
            data={"path": str(own), "range": [0, 16]},
            eval={"data": {"path": str(public)}},
            privacy={"epsilon": 8, "examples": 1400},
            model={"architecture": "mlp", "width": 32, "depth": 1},
            batch_size=128,
            steps=300,
            optimizer={"learning_rate": 1.0},
        )

    @cached_property
    def _mnist(self) -> tuple[Array, Array]:
        def read(part: str, header: int) -> Array:
            [path] = (self._data / "mnist").glob(f"t10k-{part}*")
            return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

        return read("images", 16).reshape(-1, 28, 28)[:5000], read("labels", 8)[:5000]

    def _classifier(
        self, x: Array, y: Array, spoil: Callable[[Array, Array], Any] | None, **bars: float
    ) -> Trial:
        """The yardstick is the exported model's mean recall on clean examples that it never saw."""
        is_test = np.arange(len(x)) % 7 == 0
        given = x[~is_test].astype(np.float32), y[~is_test].copy()
        if spoil:
            spoil(*given)
        np.savez(path := self._path(".npz"), x=given[0], y=given[1])

        def recall(result: Path, _: dict[str, float]) -> float:
            import keras

            model = keras.saving.load_model(result / "model.keras", compile=False)
            examples = x[is_test].reshape(-1, *model.input_shape[1:]).astype(np.float32)
            predicted, truth = np.asarray(model(examples)).argmax(axis=1), y[is_test]
            return float(np.mean([(predicted[truth == c] == c).mean() for c in np.unique(truth)]))

        spec = {"task": "classifier", "data": {"path": str(path)}, "steps": 600}
        return self._trial(spec, recall, **bars)

    def _gan(self, x: Array, spoil: Callable[[Array], Any] | None, *, standardise: bool) -> Trial:
        """The yardstick is the samples' Fréchet distance from the clean data, over its variance."""
        given, real = x.astype(np.float32), x.reshape(len(x), -1)
        if spoil:
            spoil(given)
        np.save(path := self._path(".npy"), given)
        scale = real.std(axis=0) if standardise else 1.0

        def nearness(result: Path, _: dict[str, float]) -> float:
            fake = np.load(result / "samples.npy").reshape(-1, real.shape[1]).astype(float) / scale
            if not np.isfinite(fake).all():
                return -np.inf
            one, other = np.cov(real / scale, rowvar=False), np.cov(fake, rowvar=False)
            ridge = 1e-6 * np.eye(len(one))
            spread = np.trace(one + other - 2 * sqrtm((one + ridge) @ (other + ridge)).real)
            apart = np.square((real / scale).mean(axis=0) - fake.mean(axis=0)).sum()
            return float(-(apart + spread) / np.trace(one))

        spec = {"task": "wgan", "data": {"path": str(path)}, "steps": 1500}
        return self._trial(spec | {"eval": {"every": 250, "samples": 1000}}, nearness, -0.15, -0.8)

    def _trial(self, spec: Spec, score: Any, repaired: float, ruined: float) -> Trial:
        shared = {"seed": self.seed, "eval": {"every": 100}, "publish_as": "model"}
        return Trial(merge(shared, spec), score, repaired, ruined)

    def _path(self, ending: str) -> Path:
        return self._folder / f"data-{next(self._files)}{ending}"
