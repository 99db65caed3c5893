"""Examples a second in DP-SGD at a batch of 2,048: dpcloak with its secure noise, beside Opacus with plain noise."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from cases import print_table
from image_data import DELTA, NETWORKS, arrays, workspace_of
from opacus import PrivacyEngine

import dpcloak

BATCH, ROWS, SECONDS = 2048, 20_480, 3
EPOCHS = {"CNN": 2, "MLP": 10}
MODES = ("ghost", "hooks", "ew")


def ours(workspace: dpcloak.Workspace, module: torch.nn.Module, epochs: int) -> float:
    """From the second report of progress to the last step's end: sampling, gradients, noise and the optimizer."""
    times, steps = [], epochs * ROWS // BATCH
    options = {
        "target": "label",
        "epsilon": 3,
        "delta": DELTA,
        "epochs": epochs,
        "steps": steps,
        "fresh": True,
    }
    workspace.train(module, "t", progress=lambda stage: times.append((stage, time.perf_counter())), **options)
    _, (stage, second), *_ = (own for own in times if own[0].startswith("Training: step "))
    return (steps + 1 - int(stage.split()[2])) * BATCH / (times[-1][1] - second)


def by_opacus(
    images: np.ndarray, labels: np.ndarray, module: torch.nn.Module, mode: str, chunk: int
) -> float:
    """Batches are ready in memory, so that no DataLoader slows it. They may be split, as its memory manager does."""
    inputs = (torch.tensor(images)[:, None] / 255).contiguous(memory_format=torch.channels_last)
    targets, loss = torch.tensor(labels).long(), torch.nn.CrossEntropyLoss()
    made = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), 0.1, 0.9),
        criterion=loss,
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, targets), BATCH),
        poisson_sampling=False,
        noise_multiplier=1,
        max_grad_norm=1,
        grad_sample_mode=mode,
    )
    module, optimizer, loss = made[0], made[1], made[2] if mode == "ghost" else loss
    times = [time.perf_counter()]
    while len(times) < 3 or times[-1] - times[1] < SECONDS:
        chunks = torch.randint(ROWS, (BATCH,)).split(chunk)
        for rows in chunks:
            optimizer.signal_skip_step(rows is not chunks[-1])
            optimizer.zero_grad()
            loss(module(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        times.append(time.perf_counter())
    return (len(times) - 2) * BATCH / (times[-1] - times[1])


def compared(workspace: dpcloak.Workspace, images: np.ndarray, labels: np.ndarray, name: str) -> list[object]:
    make = NETWORKS[name]
    peer = {(m, c): by_opacus(images, labels, make(), m, c) for m in MODES for c in (BATCH, 256)}
    best = max(peer, key=peer.__getitem__)
    pairs = [
        (ours(workspace, make(), EPOCHS[name]), by_opacus(images, labels, make(), *best)) for _ in range(5)
    ]
    own, theirs = np.median(pairs, axis=0)
    return [name, own, theirs, f"{best[0]}, in chunks of {best[1]:,}", own / theirs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    warnings.simplefilter("ignore")
    images, labels = (own[:ROWS] for own in arrays(parser.parse_args().data, "mnist")[:2])
    with tempfile.TemporaryDirectory() as scratch:
        workspace = workspace_of(Path(scratch, "w"), images, labels)
        rows = (compared(workspace, images, labels, name) for name in NETWORKS)
        print_table(["Network", "dpcloak", "Opacus", "Its fastest mode", "Ratio"], rows)
