"""The README's picture: python -m bench.picture docs/results.png."""

import sys

from bench.shapes import (
    add_noise,
    generate_blobs,
    generate_moons,
    generate_rings,
    generate_unequal_blobs,
)
from gpuclust import NaturalClustering


def save_picture(path: str) -> None:
    from matplotlib.figure import Figure

    row_count = 20_000
    data_sets = [
        *(
            add_noise(shape(row_count))
            for shape in (generate_moons, generate_rings, generate_unequal_blobs)
        ),
        generate_blobs(row_count, seed=1),
    ]
    figure = Figure(figsize=(12, 3.1), layout="constrained")
    for ax, (X, _) in zip(figure.subplots(1, len(data_sets)), data_sets, strict=True):
        model = NaturalClustering().fit(X)
        is_noise = model.labels_ < 0
        ax.scatter(*X[is_noise].T, s=1, color="0.6", linewidths=0)
        colors = {"c": model.labels_[~is_noise] * 2 % 19, "cmap": "tab20", "vmin": 0, "vmax": 19}
        ax.scatter(*X[~is_noise].T, s=1.5, linewidths=0, **colors)
        ax.set(title=f"{model.n_clusters_} clusters", xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    save_picture(sys.argv[1])
