"""A mixture of Student-t and latent class components. See docs/mixture.md."""

from gpuclust.mixture.estimator import MixtureClustering

__all__ = ["MixtureClustering"]
