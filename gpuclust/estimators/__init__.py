"""The scikit-learn interface that the clustering methods share."""

from gpuclust.estimators.base import Clusterer
from gpuclust.estimators.points import PointClusterer

__all__ = ["Clusterer", "PointClusterer"]
