"""From rows to a built-in model's inputs, in training and in `predict` alike."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dpcloak.catalog.model import Column, Type
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.errors import choices_hint
from dpcloak.releases.training.features import Categories, Feature, Numbers, feature_from, pixels_of

_CONSTANT, _UNUSUAL = 0.3, 0.05
_Encoded = tuple[NDArray[np.float16], NDArray[np.bool_]]


@dataclass(frozen=True)
class FromColumns:
    features: Sequence[Feature]

    @property
    def columns(self) -> dict[str, Column]:
        """A number may have decimals, even if none had in training."""
        return {
            own.name: Column(
                type=Type.FLOAT if isinstance(own, Numbers) and own.type is Type.INT else own.type
            )
            for own in self.features
        }

    def respelled(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        """For `predict`: text that differs from a known value only in case is that value."""
        return [
            own.respelled(values) if isinstance(own, Categories) and own.type is Type.TEXT else values
            for own, values in zip(self.features, columns, strict=True)
        ]

    def strangers(self, columns: Sequence[pa.Array]) -> Iterator[str]:
        """For `predict`. A few unknown values are to be expected, since rare ones were pooled."""
        for own, values in zip(self.features, self.respelled(columns), strict=True):
            if isinstance(own, Categories):
                unknown = values.filter(own.codes(values) < 0).drop_null()
                if len(unknown) > len(values) * (_UNUSUAL + 1 - own.shares.sum()):
                    example = str(unknown[0].as_py())
                    yield (
                        f"{len(unknown):,} values of {own.name}, such as {example[:40]!r}, are unknown to the "
                        f"model, and count as missing. {choices_hint(example, map(str, own.values.to_pylist()))}"
                    )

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

    def respelled(self, columns: Sequence[pa.Array]) -> list[pa.Array]:
        return [*columns]

    def strangers(self, columns: Sequence[pa.Array]) -> Iterator[str]:
        return iter(())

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
