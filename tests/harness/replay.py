"""Neighbour replay: run on a data set, then on a neighbour with every noisy output frozen.

The second run must ask for the same draws, feed each an input within its declared sensitivity of the first
run's, and give the same answer. All noise passes through `Meter` or `StepMeter`, so this covers any method.
"""

from unittest import mock

import numpy as np
import pytest

from dpcloak.answer import rows_of
from dpcloak.curator.meter import Meter
from dpcloak.curator.training import StepMeter
from dpcloak.privacy.noise import Laplace


class Leak(pytest.fail.Exception):
    """Not an `Exception`, which the curator would hide."""


def check_neighbours(run_without, run_with):
    """Each argument runs the same request, on the data without and with one person."""
    recorded = []
    first = _run(run_without, lambda call, result: recorded.append((call, result)) or result)
    remaining, streamed = iter(recorded), ([], [])

    def frozen(call, _):
        earlier, result = next(remaining, (None, None))
        if earlier is None or earlier[:2] != call[:2]:
            raise Leak(f"the draws differ: {earlier and earlier[:2]} and {call[:2]}")
        inputs = earlier[2], call[2]
        if call[0] == "stream":  # all its parts together are one draw
            for so_far, part in zip(streamed, inputs, strict=True):
                so_far.extend(np.ravel(part))
            inputs = streamed
        _CHECKS[call[0]](call[1][0], *inputs)
        return result

    second = _run(run_with, frozen)
    if next(remaining, None) or _visible(first) != _visible(second):
        raise Leak(f"the answers differ: {_visible(first)} and {_visible(second)}")


def _run(request, observe):
    """`observe` gets (kind, public parameters, private input) and the result, and returns the result to use."""
    add_noise, choose, choose_each, select_keys = (
        Meter.add_noise,
        Meter.choose,
        Meter.choose_each,
        Meter.select_keys,
    )

    add_paid_noise, run = Meter.add_paid_noise, Meter.run

    def on_stream(meter, noise, exact):
        return observe(("stream", (noise, exact.shape), exact), add_paid_noise(meter, noise, exact))

    def on_counts(meter, mechanism, cells, counts, *about):
        held = dict(zip(cells.tolist(), counts.tolist(), strict=True))
        return observe(("counts", (mechanism, about), held), run(meter, mechanism, cells, counts, *about))

    def on_noise(meter, noise, exact, *about, **named):
        return observe(
            ("noise", (noise, exact.shape, about, named), exact),
            add_noise(meter, noise, exact, *about, **named),
        )

    def on_choice(meter, mechanism, candidates, scores, prior, purpose):
        result = choose(meter, mechanism, candidates, scores, prior, purpose)
        meter.steps[-1]["chosen"] = observe(
            ("choice", (mechanism, candidates, prior, purpose), scores), result
        )
        return meter.steps[-1]["chosen"]

    def on_choices(meter, mechanism, groups, *about):
        groups = list(groups)
        return observe(
            ("choices", (mechanism, len(groups), about), groups),
            choose_each(meter, mechanism, groups, *about),
        )

    def on_keys(meter, selection, batches, *about):
        batches = list(batches)
        # By repr, so that keys which compare equal but print differently count as different.
        weights = {
            repr(k): int(w) for keys, totals in batches for k, w in zip(rows_of(keys), totals, strict=True)
        }
        return observe(("keys", (selection, about), weights), select_keys(meter, selection, batches, *about))

    take, add_to_step = StepMeter.take, StepMeter.add_noise

    def everybody(meter, people):
        """The worst case: the added person is in every step."""
        take(meter, people)
        return np.arange(people)

    def on_step(meter, total):
        return observe(("step", (meter._mechanism, total.shape), total), add_to_step(meter, total))

    with (
        mock.patch.multiple(StepMeter, take=everybody, add_noise=on_step),
        mock.patch.multiple(
            Meter,
            add_noise=on_noise,
            choose=on_choice,
            choose_each=on_choices,
            select_keys=on_keys,
            add_paid_noise=on_stream,
            run=on_counts,
        ),
    ):
        return request()


def _visible(answer):
    if isinstance(answer, list):
        return [*map(_visible, answer)]
    if not hasattr(answer, "receipt"):
        return repr(answer)
    shown = answer.to_dict()
    return repr(
        shown | {"schema": answer.table.schema, "receipt": shown["receipt"] | {"id": "", "data_as_of": ""}}
    )


def _check_noise(noise, before, after):
    moves = [int(b) - int(a) for a, b in zip(np.ravel(before), np.ravel(after), strict=True)]
    if isinstance(noise, Laplace):
        distance, limit = sum(map(abs, moves)), noise.sensitivity
    else:
        distance, limit = sum(move**2 for move in moves), noise.squared_sensitivity
    if distance > limit:
        raise Leak(f"the noise's input moved by {distance}, beyond its sensitivity {limit}")


def _check_choice(mechanism, before, after):
    moves = np.subtract(np.array(after, object), np.array(before, object))
    if np.abs(moves).max() > mechanism.sensitivity or (mechanism.monotone and moves.min() < 0 < moves.max()):
        raise Leak(f"scores moved by {moves.min()} to {moves.max()}")


def _check_choices(mechanism, before, after):
    distances = []
    for ours, theirs in zip(before, after, strict=True):
        if (ours.edges[0], ours.edges[-1]) != (theirs.edges[0], theirs.edges[-1]):
            raise Leak("the candidates differ")
        starts = np.union1d(ours.edges, theirs.edges)[:-1]
        old, new = (runs.scores[np.searchsorted(runs.edges, starts, "right") - 1] for runs in (ours, theirs))
        if mechanism.monotone and (new - old).min() < 0 < (new - old).max():
            raise Leak("scores moved both ways")
        distances.append(int(np.abs(new - old).max()))
    if sum(distance**mechanism.order for distance in distances) > mechanism.sensitivity**mechanism.order:
        raise Leak(f"the groups' scores moved by {distances}, beyond {mechanism.sensitivity}")


def _check_keys(selection, before, after):
    moves = [move for key in before.keys() | after.keys() if (move := after.get(key, 0) - before.get(key, 0))]
    if len(moves) > len(selection.weights) or not all(
        0 < move <= selection.weights[len(moves) - 1] for move in moves
    ):
        raise Leak(f"one person moved {len(moves)} keys by {set(moves)}")
    _check_noise(selection.noise, [0] * len(moves), moves)


def _check_counts(mechanism, before, after):
    moves = [after.get(cell, 0) - before.get(cell, 0) for cell in before.keys() | after.keys()]
    if min(moves, default=0) < 0 or sum(moves) > mechanism.sensitivity:
        raise Leak(
            f"the counts moved by {sum(map(abs, moves))}, beyond their sensitivity {mechanism.sensitivity}"
        )


def _check_step(_, before, after):
    if not (distance := np.linalg.norm(after - before)) <= 1:
        raise Leak(f"a step's sum moved by {distance} times the bound")


_CHECKS = {
    "step": _check_step,
    "stream": _check_noise,
    "counts": _check_counts,
    "noise": _check_noise,
    "choice": _check_choice,
    "choices": _check_choices,
    "keys": _check_keys,
}
