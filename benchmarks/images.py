"""Made-up images: how well a classifier that learns from them does on real ones, and how like real ones they are."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from cases import print_table
from image_data import DELTA, arrays, workspace_of
from torch import nn

CASES = [
    ("fashion", "mixture", 1),
    ("fashion", "mixture", 10),
    ("fashion", "dpgan", 10),
    ("mnist", "mixture", 1),
    ("mnist", "mixture", 10),
    ("mnist", "dpgan", 10),
    ("mnist", "imdpgan", 10),
]
STEPS, COMPARED, NEIGHBOUR = 1000, 5000, 5


def taught(images: np.ndarray, labels: np.ndarray) -> nn.Sequential:
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(1, 16, 5, 2, 2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, 2, 1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(),
    ]
    network = nn.Sequential(*layers, nn.Linear(1568, 128), nn.ReLU(), nn.Linear(128, 10))
    inputs, targets = torch.tensor(images)[:, None], torch.tensor(labels).long()
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    rates = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for rows in torch.randint(len(inputs), (STEPS, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs[rows] / 255), targets[rows]).backward()
        optimizer.step()
        rates.step()
    return network.eval()


@torch.no_grad()
def outputs(network: nn.Module, images: np.ndarray) -> torch.Tensor:
    return network(torch.tensor(images)[:, None] / 255)


def covered(own: torch.Tensor, others: torch.Tensor) -> float:
    """The share of the others within some own point's distance to its fifth neighbour. Kynkäänniemi and others 2019."""
    reach = torch.cdist(own, own).kthvalue(NEIGHBOUR + 1).values
    return 100 * (torch.cdist(others, own) <= reach).any(1).float().mean().item()


def figures(
    judge: nn.Sequential, images: np.ndarray, labels: np.ndarray, real: np.ndarray, truth: np.ndarray
) -> list[float]:
    accuracy = 100 * (outputs(taught(images, labels), real).argmax(1).numpy() == truth).mean()
    made, true = (outputs(judge[:-1], own[:COMPARED]).double() for own in (images, real))
    spreads = made.T.cov(), true.T.cov()
    shared = torch.linalg.eigvals(spreads[0] @ spreads[1]).real.clamp(min=0).sqrt().sum()
    distance = (
        (made.mean(0) - true.mean(0)).square().sum() + spreads[0].trace() + spreads[1].trace() - 2 * shared
    )
    return [accuracy, 100 * (distance / spreads[1].trace()).item(), covered(true, made), covered(made, true)]


def rows_for(data: Path, name: str, cases: list[tuple[str, str, int]], sheets: Path | None):
    images, labels, *test = arrays(data, name)
    judge = taught(images, labels)
    yield [name, "The real images", "", *figures(judge, images, labels, *test), ""]
    with tempfile.TemporaryDirectory() as scratch:
        workspace = workspace_of(Path(scratch, name), images, labels)
        for _, method, epsilon in cases:
            start, plot = time.process_time(), sheets and sheets / f"{name}-{method}-{epsilon}.png"
            made = workspace.release("images", "t", method=method, epsilon=epsilon, delta=DELTA, plot=plot)
            seconds = time.process_time() - start
            yield [name, f"`{method}`", epsilon, *figures(judge, *made.sample(60_000), *test), seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["mnist", "fashion"])
    parser.add_argument("--sheets", type=Path, help="A folder for the contact sheets.")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print_table(
        [
            "Data",
            "Method",
            "ε",
            "Accuracy, %",
            "Fréchet distance, %",
            "Precision, %",
            "Recall, %",
            "CPU seconds",
        ],
        (
            row
            for name in ([arguments.only] if arguments.only else ["fashion", "mnist"])
            for row in rows_for(
                arguments.data, name, [own for own in CASES if own[0] == name], arguments.sheets
            )
        ),
    )
