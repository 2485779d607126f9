"""The accuracy of `select_clustering` on the numeric benchmark suite, and its speed."""

from collections import defaultdict
from functools import partial

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import silhouette_score

from bench import shapes
from bench.harness import Run, register_case
from bench.numeric_suite import compute_best_ari, load_numeric_suite
from gpuclust import GridDensityPeaks, NaturalClustering, knn, natural_score, select_clustering

MAX_SILHOUETTE_ROWS = 20_000  # it is quadratic
POOL_ROWS = 2_000
POOL_CLUSTERS = (2, 3, 5, 8, 13, 21)
POOL_CORE_FRACTIONS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


def generate_labelings(X: np.ndarray, true_k: int) -> list[np.ndarray]:
    """k-means, three linkages and Genie at several k, the true one among them, and six DBSCANs."""
    from genieclust import Genie

    sizes = sorted({*POOL_CLUSTERS, true_k})
    labelings = [KMeans(k, n_init=1, random_state=0).fit_predict(X) for k in sizes]
    for method in ("single", "average", "ward"):
        tree = linkage(X, method)
        labelings += [fcluster(tree, k, "maxclust") for k in sizes]
    labelings += [Genie(k).fit_predict(X) for k in sizes]
    radii = np.quantile(knn(X, 4)[0][:, -1], POOL_CORE_FRACTIONS)
    return labelings + [DBSCAN(radius, min_samples=5).fit_predict(X) for radius in radii[radii > 0]]


@register_case(needs_data=True)
def measure_external_candidates(run: Run) -> None:
    rng, results = np.random.default_rng(0), defaultdict(list)
    for _, X, references in load_numeric_suite(run.data):
        rows = np.sort(rng.permutation(len(X))[: run.scale_size(POOL_ROWS)])
        X, references = X[rows], [y[rows] for y in references]
        labelings = generate_labelings(X, len(np.unique(references[0][references[0] >= 0])))
        scores = [compute_best_ari(labels, references) for labels in labelings]
        for variant in ("refined", "published"):
            selected = select_clustering(X, labelings, variant=variant, device=run.device)
            results[variant].append(scores[selected.name])
        silhouettes = [silhouette_score(X, y) if y.min() < y.max() else -1 for y in labelings]
        results["silhouette"].append(scores[np.argmax(silhouettes)])
        results["best possible"].append(max(scores))
    for name, scores in results.items():
        minimum = 0.75 if name == "refined" else None
        run.report_figure(f"mean ARI, {name}", np.mean(scores), minimum=minimum)


@register_case(needs_data=True)
def measure_default_candidates(run: Run) -> None:
    results = defaultdict(list)
    for _, X, references in load_numeric_suite(run.data):
        rows = slice(None, None, len(X) // run.scale_size(len(X)))
        X, references = X[rows], [y[rows] for y in references]
        for method in (NaturalClustering, GridDensityPeaks):
            labels = method(device=run.device).fit_predict(X)
            results[method.__name__].append(compute_best_ari(labels, references))
        labels = select_clustering(X, device=run.device).labels
        results["select_clustering"].append(compute_best_ari(labels, references))
    means = {name: np.mean(scores) for name, scores in results.items()}
    selection_mean = means.pop("select_clustering")
    for name, mean in means.items():
        run.report_figure(f"mean ARI, {name}", mean)
    run.report_figure("mean ARI, select_clustering", selection_mean, minimum=max(means.values()))


@register_case()
def measure_speed(run: Run) -> None:
    for n in (200, 20_000, 2_000_000):
        X, y = shapes.generate_blobs(run.scale_size(n), seed=7)
        calls = {
            "natural_score": partial(natural_score, X, y, device=run.device),
            "published score": partial(natural_score, X, y, variant="published", device=run.device),
        }
        peers = {"silhouette": partial(silhouette_score, X, y)} if n <= MAX_SILHOUETTE_ROWS else {}
        run.compare_times(f"{len(X):,} x 2", calls, peers)
        select = partial(select_clustering, X, device=run.device)
        run.report_figure(
            f"{len(X):,} x 2, select_clustering, default candidates", run.time_call(select), "s"
        )
