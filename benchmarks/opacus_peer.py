"""Opacus on the task of `benchmarks.privacy`: `python opacus_peer.py FOLDER NETWORK`.

It runs in an environment of its own, and prints its accuracy and median step time as JSON.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import nn

EPOCHS = 20
# The second has as many weights as Gradrail's, in the same layers.
NETWORKS = {
    "usual": lambda: [
        *(nn.Conv2d(1, 16, 8, 2, padding=2), nn.Tanh(), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    ],
    "gradrail": lambda: [
        *(nn.Conv2d(1, 16, 6, 2), nn.Tanh(), nn.MaxPool2d(2, 1, padding=1)),
        *(nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    ],
}


def read(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(path) as file:
        images = (torch.tensor(file["images"]).unsqueeze(1) / 255 - 0.1307) / 0.3081
        return images, torch.tensor(file["labels"]).long()


def main(folder: Path, name: str) -> None:
    warnings.simplefilter("ignore")
    model = nn.Sequential(*NETWORKS[name]())
    data = torch.utils.data.TensorDataset(*read(folder / "train.npz"))
    model, optimizer, batches = PrivacyEngine().make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=1.0),
        data_loader=torch.utils.data.DataLoader(data, batch_size=512),
        target_epsilon=3.0,
        target_delta=1e-5,
        epochs=EPOCHS,
        max_grad_norm=1.0,
    )
    seconds = []
    for _ in range(EPOCHS):
        for images, labels in batches:
            began = time.perf_counter()  # the loader's time is left out, in Opacus's favour
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            seconds.append(time.perf_counter() - began)
    images, labels = read(folder / "test.npz")
    with torch.no_grad():
        accuracy = (model.eval()(images).argmax(1) == labels).float().mean().item()
    print(json.dumps({"accuracy": accuracy, "step_ms": 1000 * float(np.median(seconds))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
