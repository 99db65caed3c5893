"""An image as its coarser cosine waves, which hold most of it in few numbers, and so need less noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct

Singles = NDArray[np.float32]
_GREY, _FINE = 0.4, 2**20
_COLOURS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_FINENESS_OF_COLOUR, _WHITENING = 4, 0.2


@dataclass(frozen=True)
class Frequencies:
    """Pixels run from 0 to 1, and are listed by row, column and channel."""

    shape: tuple[int, ...]
    most: int

    @cached_property
    def _parts(self) -> tuple[Singles, Singles]:
        """The waves, coarsest first, and their weights. Finer waves are weaker in nearly all images, and weigh more,
        so that the coarsest do not use up the bound on an image's length."""
        height, width, channels = (*self.shape, 1)[:3]
        down, across, colour = np.indices((height, width, channels)).reshape(3, -1)
        side = max(height, width)
        fineness = 1 + (down * side / height) ** 2 + (across * side / width) ** 2
        fineness *= np.where(colour, _FINENESS_OF_COLOUR, 1)
        kept = np.argsort(fineness, kind="stable")[: self.most]
        rows, columns = (dct(np.eye(size), norm="ortho", axis=0) for size in (height, width))
        factors = (
            rows[down[kept]],
            columns[across[kept]],
            (_COLOURS if channels == 3 else np.ones((1, 1)))[colour[kept]],
        )
        waves = np.einsum("kh,kw,kc->khwc", *(own.astype(np.float32) for own in factors)).reshape(
            len(kept), -1
        )
        # Scaled so that an image is about as long at any size.
        return waves, (fineness[kept] ** _WHITENING * 28 / np.sqrt(height * width * channels)).astype(
            np.float32
        )

    @property
    def size(self) -> int:
        return len(self._parts[1])

    @cached_property
    def forward(self) -> Singles:
        waves, weights = self._parts
        return np.ascontiguousarray(waves.T * weights)

    @cached_property
    def backward(self) -> Singles:
        waves, weights = self._parts
        return np.asarray(waves / weights[:, None])

    @cached_property
    def offset(self) -> Singles:
        """That of a grey image, which is taken as the origin."""
        return np.asarray(_GREY * self.forward.sum(axis=0))

    def of(self, pixels: NDArray[np.uint8]) -> Singles:
        """Each image's own, to the last bit: see `grid`."""
        flat = pixels.reshape(len(pixels), len(self.forward))
        return np.asarray(flat @ self._whole_forward / (255 * _FINE) - self.offset, np.float32)

    @cached_property
    def _whole_forward(self) -> NDArray[np.float64]:
        return np.rint(self.forward.astype(np.float64) * _FINE)

    def image(self, weights: NDArray[np.floating]) -> Singles:
        return np.asarray(weights.astype(np.float32) @ self.backward + _GREY)
