"""Clipped gradients against a plain loop over people, and the modules that must be refused."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from dpcloak import Error
from dpcloak.curator.gradients import ByLayer
from dpcloak.curator.vetting import EXAMPLES, vetted


class Objective(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.module = nn.Sequential(*layers)

    def forward(self, inputs, targets):
        return functional.cross_entropy(self.module(inputs), targets, reduction="none")


class Using(nn.Module):
    def __init__(self, layer, use):
        super().__init__()
        self.layer, self.use = layer, use

    def forward(self, inputs):
        return self.use(self.layer, inputs)


def frozen(layer):
    layer.weight.requires_grad = False
    return layer


def in_rows(*layers):
    return [nn.Unflatten(1, (4, 4)), *layers, nn.Flatten()]


MODULES = {
    "mlp": (
        "by layer",
        lambda: [nn.Linear(16, 40), nn.ReLU(inplace=True), nn.LayerNorm(40), nn.Linear(40, 3)],
    ),
    "cnn": (
        "by layer",
        lambda: [nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.Flatten()],
    ),
    "channels last": (
        "by layer",
        lambda: [
            nn.Unflatten(1, (4, 2, 2)),
            Using(nn.Conv2d(2, 4, 2), lambda layer, x: layer(x.permute(0, 3, 1, 2))),
            nn.Flatten(),
        ],
    ),
    "sequence": ("by layer", lambda: in_rows(nn.Linear(4, 300), nn.Tanh(), frozen(nn.Linear(300, 2)))),
    "reused": ("by layer", lambda: [Using(nn.Linear(16, 16), lambda layer, x: layer(layer(x).tanh()))]),
    "embedding": (
        "by layer",
        lambda: [Using(nn.Embedding(9, 2), lambda layer, x: layer(x.abs().clamp(max=8).long()).flatten(1))],
    ),
    "tied": ("mapped", lambda: [Using(nn.Linear(16, 5), lambda layer, x: layer(x).tanh() @ layer.weight)]),
    "time first": (
        "mapped",
        lambda: in_rows(Using(nn.Linear(4, 4), lambda layer, x: layer(x.transpose(0, 1)).transpose(0, 1))),
    ),
    "attention": (
        "mapped",
        lambda: in_rows(nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)),
    ),
    "unmappable": (
        "one by one",
        lambda: [Using(nn.PReLU(), lambda layer, x: layer(x) * (1 + 0 * x[0, 0].item()))],
    ),
}


def examples(*sizes):
    return torch.randn(*sizes, 16), torch.randint(3, sizes)


def by_a_loop(objective, bound, inputs, targets):
    total = 0
    for own in zip(inputs, targets, strict=True):
        objective.zero_grad()
        objective(*own).sum().backward()
        gradient = torch.cat([p.grad.flatten() for p in objective.parameters() if p.requires_grad]).double()
        total = total + gradient / max(gradient.norm(), bound)
    return total


def summed(clipper, inputs, targets):
    clipper.add(total := clipper.zeros(), inputs, targets)
    return total


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize(("each", "bound"), [(1, 0.01), (4, 0.01), (4, 5.0)])
def test_the_fastest_valid_mode_agrees_with_a_loop_over_people(name, each, bound):
    torch.manual_seed(1)
    mode, layers = MODULES[name]
    objective, batch = Objective(*layers()), examples(7, each)
    clipper, wanted = vetted(objective, bound, *examples(EXAMPLES)), by_a_loop(objective, bound, *batch)
    assert clipper.name == mode
    assert (summed(clipper, *batch) - wanted).norm() < 2e-3 * wanted.norm()


@pytest.mark.parametrize("name", ["mlp", "cnn", "tied", "unmappable"])
@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e38, 1e19, 1e-30])
def test_an_odd_gradient_adds_at_most_the_bound(name, value):
    torch.manual_seed(2)
    clipper, (inputs, targets) = (
        vetted(Objective(*MODULES[name][1]()), 0.1, *examples(EXAMPLES)),
        examples(5, 2),
    )
    inputs[0, 1] = value
    assert (summed(clipper, inputs, targets) - summed(clipper, inputs[1:], targets[1:])).norm() <= 1


@settings(max_examples=30)
@given(st.integers(0, 999), st.floats(0, 7), st.floats(-9, -2))
def test_examples_that_cancel_cannot_hide_a_large_gradient(seed, size, gap):
    torch.manual_seed(seed)
    objective = Using(nn.Linear(16, 16, bias=False), None)
    objective.forward = lambda inputs, signs: objective.layer(inputs).sum(1) * signs
    first = torch.randn(16) * 10**size
    inputs = torch.stack([first, first * (1 + torch.randn(16) * 10**gap)])[None]
    assert summed(ByLayer(objective, 1e-3), inputs, torch.tensor([[1.0, -1.0]])).norm() <= 1


def remembering(layer, inputs):
    layer.weight.data[0, 0] = inputs.sum() * 0 + 7
    return layer(inputs)


@pytest.mark.parametrize(
    ("layers", "told"),
    [
        (lambda: [nn.Linear(16, 3), nn.BatchNorm1d(3)], r"layer 1 \(BatchNorm1d\).*GroupNorm"),
        (lambda: in_rows(nn.InstanceNorm1d(4, affine=True, track_running_stats=True)), "track_running_stats"),
        (
            lambda: [Using(nn.Linear(16, 3), lambda layer, x: layer(x - x.mean(0)))],
            "depends on other examples",
        ),
        (
            lambda: [Using(nn.Linear(16, 3), lambda layer, x: layer(x / x.abs().max()))],
            "depends on other examples",
        ),
        (lambda: in_rows(Using(nn.GRU(4, 4), lambda layer, x: layer(x)[0])), "batch_first"),
        (lambda: [Using(nn.Linear(16, 3), remembering)], "changes its 0.layer.weight"),
    ],
)
def test_what_mixes_people_is_refused(layers, told):
    torch.manual_seed(3)
    with pytest.raises(Error, match=told):
        vetted(Objective(*layers()), 1, *examples(EXAMPLES))


def test_dropout_keeps_the_fastest_mode():
    objective = Objective(nn.Linear(16, 16), nn.Dropout(), nn.Linear(16, 3))
    assert vetted(objective, 1, *examples(EXAMPLES)).name == "by layer" and objective.module[1].training
