"""Totals that are scaled up from a sample of a launch's blocks, and their standard errors."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: float
    # For each run of the sample, in the order of the grid: what it adds beyond its share. There are
    # none if the value is exact.
    residuals: tuple[float, ...] = ()
    # The share of one run.
    share: float = 0
    # What other samples add to the variance.
    variance: float = 0

    @staticmethod
    def scale_up(counts: list[int], run_blocks: list[int], blocks: int) -> "Estimate":
        """The total of a grid of `blocks`, from the counts of runs of so many blocks."""
        sampled = sum(run_blocks)
        per_block = sum(counts) / sampled
        # The blocks that were run leave no doubt.
        scale = blocks / sampled * math.sqrt(1 - sampled / blocks)
        residuals = (scale * (x - per_block * n) for x, n in zip(counts, run_blocks, strict=True))
        return Estimate(per_block * blocks, tuple(residuals), scale * sum(counts) / len(counts))

    @property
    def error(self) -> float:
        """A stretch of the grid gives one run, so its variance is judged by the next stretch's run.

        A sample can also miss a few idle blocks altogether. So one more stretch is taken to be idle
        from a random place on, which has the variance of a sixth of its share's square.
        """
        count = len(self.residuals)
        squares = sum((a - b) ** 2 for a, b in itertools.pairwise(self.residuals))
        seen = squares * count / (2 * (count - 1)) if count > 1 else 0
        return math.sqrt(seen + self.share**2 / 6 + self.variance)

    def times_ratio(self, parts: list[int], wholes: list[int]) -> "Estimate":
        """Scales it by the ratio of two counts in the runs of another sample."""
        ratio, count = sum(parts) / sum(wholes), len(parts)
        squares = sum((x - ratio * whole) ** 2 for x, whole in zip(parts, wholes, strict=True))
        ratio_variance = squares * count / max(count - 1, 1) / sum(wholes) ** 2
        return Estimate(
            ratio * self.value,
            tuple(ratio * x for x in self.residuals),
            ratio * self.share,
            ratio**2 * self.variance + ratio_variance * self.value**2,
        )

    def exceeds(self, limit: float) -> bool:
        """By more than chance."""
        return self.value - 2 * self.error > limit

    def at_most(self, limit: float) -> "Estimate":
        """To cut off what is above the limit by chance too would bias a sum."""
        return Estimate(limit) if self.exceeds(limit) else self


def total(estimates: Iterable[Estimate]) -> Estimate:
    """Of estimates from one sample, whose errors may cancel."""
    terms = list(estimates)
    residuals = itertools.zip_longest(*(x.residuals for x in terms), fillvalue=0)
    return Estimate(
        sum(x.value for x in terms),
        tuple(map(sum, residuals)),
        sum(x.share for x in terms),
        sum(x.variance for x in terms),
    )
