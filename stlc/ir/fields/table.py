"""Heights on a rectangular grid, for `interp`."""

import numpy as np

from stlc.ir.fields.field import Field


class Table(Field):
    """`heights[i, j]` is the value at `xs[i]` and `ys[j]`. A table of one variable has a single y."""

    def __init__(self, xs: np.ndarray, ys: np.ndarray, heights: np.ndarray) -> None:
        self.xs, self.ys, self.heights = (np.array(array, float) for array in (xs, ys, heights))
        if self.xs.ndim != 1 or self.heights.shape != (self.xs.size, self.ys.size) or not self.heights.size:
            raise ValueError("the heights do not fit the axes")
        super().__init__(xs=self.xs, ys=self.ys, heights=self.heights)

    def _lay_out(self) -> np.ndarray:
        """As `bilinear` describes."""
        heights = self.heights
        by_x = np.diff(heights, axis=0) / np.diff(self.xs)[:, None]
        by_y = np.diff(heights, axis=1) / np.diff(self.ys)
        slopes = [end for slope in (by_x, by_y) for end in (slope.min(initial=0), slope.max(initial=0))]
        header = [*heights.shape, heights.min(), heights.max(), *slopes]
        return np.concatenate([header, self.xs, self.ys, heights.ravel()])
