"""Trying an objective on made-up examples, before the charge: does it keep people apart, and how is it best run?

This catches mistakes. A module is the owner's own code, and one that is written to hide what it does gets past it.
"""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dpcloak.curator.gradients import ByLayer, Clipper, Mapped, OneByOne
from dpcloak.errors import Error

EXAMPLES = 15
_TOLERANCE = 5e-3


def vetted(objective: nn.Module, bound: float, inputs: Tensor, targets: Tensor) -> Clipper:
    """The fastest clipper that agrees with a plain loop. There are `EXAMPLES` inputs and targets."""
    for name, layer in objective.named_modules():
        if mixing := _mixing(layer):
            raise Error(
                f"The layer {name.partition('.')[2] or 'given'} ({type(layer).__name__}) would carry one person's data "
                f"to others. Nothing was charged. {mixing}"
            )
    plain = OneByOne(objective, bound)
    inputs, targets = inputs.to(plain.device), targets.to(plain.device)
    _require_apart(copy.deepcopy(objective), inputs, targets)
    batches = [
        (inputs[:2, None], targets[:2, None]),
        (torch.unflatten(inputs, 0, (5, 3)), torch.unflatten(targets, 0, (5, 3))),
    ]
    with _without_dropout(objective), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wanted = _total(plain, batches)
        for clipper in (ByLayer(objective, bound), Mapped(objective, bound)):
            with suppress(Exception):  # whatever it cannot handle is left to the next
                if torch.dist(_total(clipper, batches), wanted) <= _TOLERANCE * torch.linalg.norm(wanted):
                    return clipper
    return plain


def _mixing(layer: nn.Module) -> str | None:
    if isinstance(layer, _BatchNorm):
        return "Use GroupNorm or LayerNorm, as opacus.validators.ModuleValidator.fix(module) does."
    if getattr(layer, "track_running_stats", False):
        return "Set track_running_stats=False."
    if getattr(layer, "max_norm", None) is not None or getattr(layer, "scale_grad_by_freq", False):
        return "Leave out max_norm and scale_grad_by_freq."
    return None


def _require_apart(objective: nn.Module, inputs: Tensor, targets: Tensor) -> None:
    def losses(order: Tensor) -> Tensor:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return Tensor.detach(objective(inputs[order], targets[order]))

    before, every = copy.deepcopy(objective.state_dict()), torch.arange(EXAMPLES)
    first = losses(every)
    for kept in (every % 2 == 0, every < 7, every >= 7):
        others = losses(torch.where(kept, every, every[kept][0]))
        if not torch.allclose(first[kept], others[kept], rtol=1e-4, atol=1e-6, equal_nan=True):
            raise Error(
                "The module's output for one example depends on other examples, so one person could sway all. "
                "Nothing was charged. Remove what works across the first axis, such as a batch's mean, and set "
                "batch_first=True in recurrent and attention layers."
            )
    for name, own in objective.state_dict().items():
        if not torch.equal(own, before[name]):
            raise Error(
                f"The module changes its {name.partition('.')[2]} as it reads examples, which would keep them without "
                "noise. Nothing was charged. Remove that."
            )


@contextmanager
def _without_dropout(objective: nn.Module) -> Iterator[None]:
    """Recurrent layers stay as they are, since on a GPU they have gradients only while training."""
    modes = {layer: layer.training for layer in objective.modules() if not isinstance(layer, nn.RNNBase)}
    for layer in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def _total(clipper: Clipper, batches: list[tuple[Tensor, Tensor]]) -> Tensor:
    total = clipper.zeros()
    for batch in batches:
        clipper.add(total, *batch)
    return total
