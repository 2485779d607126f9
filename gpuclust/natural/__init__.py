"""Natural-core clustering and its validity score. docs/internals/natural.md gives the steps."""

from gpuclust.natural.estimator import NaturalClustering
from gpuclust.natural.neighborhoods import NaturalNeighbors, natural_neighbors

__all__ = ["NaturalClustering", "NaturalNeighbors", "natural_neighbors"]
