"""MNIST and Fashion-MNIST, as arrays and as workspaces, and two usual networks for them."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

import dpcloak

DELTA = 1e-5
FASHION = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's package dataset-fashion-mnist puts it."""


def arrays(data: Path, name: str) -> list[np.ndarray]:
    """The training images and labels, and then those for testing."""
    if name == "mnist":
        stored = np.load(data / "mnist" / "mnist.npz")
        return [stored[key] for key in ("x_train", "y_train", "x_test", "y_test")]
    folder = data / "fashion-mnist" if (data / "fashion-mnist").exists() else FASHION

    def read(part: str, kind: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=header
        ).copy()

    return [
        own
        for part in ("train", "t10k")
        for own in (read(part, "images-idx3", 16).reshape(-1, 28, 28), read(part, "labels-idx1", 8))
    ]


def workspace_of(folder: Path, images: np.ndarray, labels: np.ndarray) -> dpcloak.Workspace:
    folder.mkdir(parents=True)
    np.savez(folder / "images.npz", image=images, label=labels.astype(np.int64))
    (workspace := dpcloak.Workspace(folder)).init(
        {"t": folder / "images.npz"},
        one_row_per_person=True,
        total_epsilon=10_000,
        total_delta=0.1,
        columns={"t": {"label": {"values": [*range(10)]}}},
    )
    return workspace


def _cnn() -> nn.Module:
    """That of Papernot and others 2021, Tempered Sigmoid Activations, with 26,010 weights."""
    first = [nn.Conv2d(1, 16, 8, 2, 2), nn.Tanh(), nn.MaxPool2d(2, 1)]
    second = [nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)]
    last = [nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)]
    return nn.Sequential(*first, *second, *last).to(memory_format=torch.channels_last)


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


NETWORKS = {"CNN": _cnn, "MLP": _mlp}
