"""`transformers` and torchmetrics, in the peers' environment. It prints one line of JSON.

python -m benchmarks.images.peer FUNCTION 'ARGUMENTS AS A JSON OBJECT'
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import torch
from PIL import Image
from torchmetrics.image.fid import _compute_fid
from torchmetrics.image.kid import poly_mmd
from transformers import AutoModel

from tests.support import dinov2 as tiny

MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@torch.no_grad()
def extract(model: str, images: np.ndarray, side: int) -> np.ndarray:
    network = AutoModel.from_pretrained(model).eval()
    resized = [Image.fromarray(it).resize((side, side), Image.Resampling.BICUBIC) for it in images]
    pixels = ((torch.tensor(np.stack(resized)) / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2)
    return torch.cat([network(some).pooler_output for some in pixels.split(10)]).numpy()


def distances(model: str, real: str, fake: str, out: str) -> dict[str, float]:
    """Reads two equally large sets of images from `.npy` files, and saves the first's features."""
    found = [torch.tensor(extract(model, np.load(it), 224)).double() for it in (real, fake)]
    np.save(out, found[0].numpy())
    moments = [moment for rows in found for moment in (rows.mean(0), rows.T.cov())]
    return {"fd_dinov2": _compute_fid(*moments).item(), "kd_dinov2": poly_mmd(*found).item()}


def plot(curves: dict[str, list[list[float]]], out: str) -> None:
    """Each curve's points are seconds and a share."""
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for name, points in curves.items():
        axes.plot(*(np.array(points) * [1, 100]).T, marker=".", label=name)
    axes.set(xlabel="Seconds from the start", ylabel="Fréchet distance, % of the variance")
    axes.set(yscale="log", xlim=(0, None), title="MNIST, on 2 CPU cores")
    axes.set_yticks(ticks := [2, 3, 5, 10, 20, 50], map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(out, dpi=100)


def record() -> None:
    """Writes the values that the project's tests compare with."""
    with TemporaryDirectory() as name:
        models = {it: str(tiny.write_model(Path(name, it), it)) for it in tiny.CONFIGS}
        found = {
            f"{model} {side}": extract(models.get(model, model), tiny.some_images(), side)
            for model, side in tiny.CASES
        }
    np.savez_compressed(tiny.RECORDED, **found)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2] if sys.argv[2:] else "{}"))))
