"""Whether both numeric methods find the same clusters as the row count grows."""

from collections import Counter
from collections.abc import Iterable

from bench.distributions import DISTRIBUTIONS, UNIMODAL, generate_sample
from bench.harness import Run, register_case
from gpuclust import GridDensityPeaks, NaturalClustering

METHODS = (NaturalClustering, GridDensityPeaks)
FIRST_SEED = 1000  # no constant was tuned on these seeds


def report_exact_rate(
    run: Run, names: Iterable[str], row_count: int, seed_count: int, minimum: float
) -> None:
    """Report the percentage of runs with the true cluster count, and where the others fail."""
    row_count, seeds = run.scale_size(row_count), range(1 if run.quick else seed_count)
    failures, run_count = {method: Counter[str]() for method in METHODS}, 0
    for name in names:
        for seed in seeds:
            X, labels = generate_sample(name, row_count, FIRST_SEED + seed)
            run_count += 1
            for method in METHODS:
                if method(device=run.device).fit(X).n_clusters_ != labels.max() + 1:
                    failures[method][name] += 1
    for method, counts in failures.items():
        what = f"{method.__name__}, {row_count:,} rows, {run_count} runs"
        run.report_figure(
            f"{what}, exact k", 100 * (1 - counts.total() / run_count), "%", minimum=minimum
        )
        run.report_figure(f"{what}, failures", dict(counts))


@register_case()
def measure_suite_2k(run: Run) -> None:
    report_exact_rate(run, DISTRIBUTIONS, 2_000, 20, 93)


@register_case()
def measure_suite_20k(run: Run) -> None:
    report_exact_rate(run, DISTRIBUTIONS, 20_000, 10, 97)


@register_case()
def measure_suite_200k(run: Run) -> None:
    report_exact_rate(run, DISTRIBUTIONS, 200_000, 2, 97)


@register_case()
def measure_suite_2m(run: Run) -> None:
    report_exact_rate(run, DISTRIBUTIONS, 2_000_000, 1, 97)


@register_case()
def measure_unimodal(run: Run) -> None:
    for row_count, seed_count in ((2_000, 50), (20_000, 10), (200_000, 2)):
        report_exact_rate(run, UNIMODAL, row_count, seed_count, 97)
