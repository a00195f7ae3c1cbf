"""The numbering of a sweep's runs. A run is one seed at one point."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclasses.dataclass(frozen=True)
class RunGrid:
    """Run r has point `r // len(seeds)` and the seed at index `r % len(seeds)`."""

    point_count: int
    seeds: tuple[int, ...]

    @property
    def run_count(self) -> int:
        return self.point_count * len(self.seeds)

    def get_point[Runs: (int, np.ndarray)](self, run: Runs) -> Runs:
        """The point of one run, or of each run in an array."""
        return run // len(self.seeds)

    def get_seed(self, run: int) -> int:
        return self.seeds[run % len(self.seeds)]

    def get_runs(self, point: int) -> range:
        return range(point * len(self.seeds), (point + 1) * len(self.seeds))

    def repeat_for_runs(self, point_values: ArrayLike) -> NDArray:
        """Values `[point_count]` as `[run_count]`."""
        return np.repeat(point_values, len(self.seeds))

    def group_by_point(self, run_values: ArrayLike) -> NDArray:
        """Values `[run_count]` as `[point_count, seed count]`."""
        return np.reshape(run_values, (self.point_count, len(self.seeds)))
