"""The approximate fit of text-like embeddings, compared with EVoC."""

from importlib import import_module

import numpy as np
from sklearn.metrics import adjusted_rand_score

from bench.harness import Run, register_case
from bench.shapes import Labeled
from gpuclust import GridDensityPeaks, NaturalClustering

SHARED_RANK, TOPIC_RANK = 128, 64
# Root mean square norms of the terms of a row, before it is scaled to unit length.
CENTER_NORM, SHARED_NORM, TOPIC_NORM, NOISE_NORM = 0.6, 0.7, 0.65, 0.6


def make_topics(row_count: int, dim: int = 384, topic_count: int = 50) -> Labeled:
    """Unit vectors in overlapping topics of unequal sizes.

    A row is its topic's center, plus variation in a subspace that all topics share, plus variation
    in the topic's own subspace, plus isotropic noise. Variances in a subspace decay as 1 / rank.
    """
    rng = np.random.default_rng(0)

    def draw_basis(rank: int) -> np.ndarray:
        variances = 1 / np.arange(1, rank + 1)[:, None]
        return rng.normal(size=(rank, dim)) * np.sqrt(variances / variances.sum() / dim)

    def draw_rows(count: int, basis: np.ndarray) -> np.ndarray:
        return rng.normal(size=(count, len(basis))) @ basis

    shared_basis = draw_basis(SHARED_RANK)
    labels = rng.choice(topic_count, row_count, p=rng.dirichlet(np.full(topic_count, 2.0)))
    X = np.empty((row_count, dim), np.float32)
    for topic in range(topic_count):
        count = int((labels == topic).sum())
        rows = (
            CENTER_NORM * draw_rows(1, shared_basis)
            + SHARED_NORM * draw_rows(count, shared_basis)
            + TOPIC_NORM * draw_rows(count, draw_basis(TOPIC_RANK))
            + NOISE_NORM * rng.normal(size=(count, dim)) / dim**0.5
        )
        X[labels == topic] = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return X, labels


@register_case()
def measure_approximate(run: Run) -> None:
    X, topics = make_topics(run.scale_size(100_000))
    models = {
        method.__name__: method(neighbors="approximate", metric="cosine", device=run.device)
        for method in (NaturalClustering, GridDensityPeaks)
    }
    run.compare_times(
        f"topics {len(X):,} x {X.shape[1]}",
        {name: lambda model=model: model.fit(X) for name, model in models.items()},
        {"EVoC": lambda: import_module("evoc").EVoC().fit_predict(X)},
        min_speedup=2,
    )
    for name, model in models.items():
        run.report_figure(f"{name}, recall", model.neighbor_recall_, minimum=0.95)
        run.report_figure(f"{name}, ARI", adjusted_rand_score(topics, model.labels_))
