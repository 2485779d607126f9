"""Score the labels of any algorithm, and select among clusterings. See docs/selection.md."""

from gpuclust.selection.choosing import Selection, select_clustering
from gpuclust.selection.scoring import natural_score

__all__ = ["Selection", "natural_score", "select_clustering"]
