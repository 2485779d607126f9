"""Grid density peaks. docs/internals/peaks.md describes the method."""

from gpuclust.peaks.estimator import GridDensityPeaks

__all__ = ["GridDensityPeaks"]
