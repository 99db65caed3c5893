"""From rows to a built-in model's inputs, in training and in `predict` alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpcloak.catalog.model import Column, Type
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.releases.training.features import Feature, feature_from, pixels_of

_CONSTANT = 0.3
_Encoded = tuple[NDArray[np.float16], NDArray[np.bool_]]


@dataclass(frozen=True)
class FromColumns:
    features: Sequence[Feature]

    @property
    def columns(self) -> dict[str, Column]:
        return {own.name: Column(type=own.type) for own in self.features}

    def encoded(self, columns: Sequence[pa.Array]) -> _Encoded:
        """About one long. Also which rows can be used."""
        parts = [own.encoded(values) for own, values in zip(self.features, columns, strict=True)]
        return (np.hstack(parts) * math.sqrt(2 / len(parts))).astype(np.float16), np.ones(
            len(columns[0]), bool
        )

    def to_json(self) -> dict[str, Any]:
        return {"features": [own.to_json() for own in self.features]}


@dataclass(frozen=True)
class FromImage:
    name: str
    shape: tuple[int, ...]

    @property
    def columns(self) -> dict[str, Column]:
        return {self.name: Column(type=Type.IMAGE, shape=self.shape)}

    def encoded(self, columns: Sequence[pa.Array]) -> _Encoded:
        from dpcloak.releases.model.scattering import scattered

        pixels, present = pixels_of(columns[0], self.shape)
        return scattered(pixels), present

    def to_json(self) -> dict[str, Any]:
        return {"image": self.name, "shape": list(self.shape)}


Inputs = FromColumns | FromImage


def inputs_from(stored: dict[str, Any]) -> Inputs:
    if "image" in stored:
        return FromImage(stored["image"], tuple(stored["shape"]))
    return FromColumns([*map(feature_from, stored["features"])])


def encoded(inputs: Inputs, columns: Sequence[pa.Array]) -> _Encoded:
    """With a last input that is constant, and small so that it uses little of the bound on a gradient."""
    rows, usable = inputs.encoded(columns)
    return np.pad(rows, ((0, 0), (0, 1)), constant_values=_CONSTANT), usable


def width_of(inputs: Inputs) -> int:
    return int(
        encoded(inputs, [pa.array([], ARROW_TYPES[own.type]) for own in inputs.columns.values()])[0].shape[1]
    )
