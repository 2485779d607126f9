"""The quality of NaturalClustering, and the speed of what bench/fits.py does not time."""

from functools import partial

from bench import quality, shapes
from bench.harness import Run, register_case
from gpuclust import NaturalClustering, knn, natural_neighbors


@register_case(needs_data=True)
def measure_suite_accuracy(run: Run) -> None:
    quality.measure_suite_accuracy(run, NaturalClustering, min_ari=0.79)


@register_case()
def measure_one_cluster(run: Run) -> None:
    quality.measure_one_cluster(run, NaturalClustering)


@register_case()
def measure_shapes_in_noise(run: Run) -> None:
    quality.measure_shapes_in_noise(run, NaturalClustering)


@register_case()
def measure_other_paths(run: Run) -> None:
    """Each call, compared with the neighbor search that it includes."""
    for n in (200, 20_000, 2_000_000):
        X, _ = shapes.generate_blobs(run.scale_size(n), seed=7)
        calls = {
            "knn, k = 32": partial(knn, X, 32, device=run.device),
            "natural_neighbors": partial(natural_neighbors, X, device=run.device),
            "fit, given n_clusters": partial(NaturalClustering(20, device=run.device).fit, X),
            "fit, published": partial(
                NaturalClustering(variant="published", device=run.device).fit, X
            ),
        }
        for name, call in calls.items():
            run.report_figure(f"{len(X):,} x 2, {name}", run.time_call(call), "s")
