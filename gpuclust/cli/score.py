"""gpuclust score: the natural score of each label column."""

from argparse import Namespace

import numpy as np
import pyarrow as pa

import gpuclust
from gpuclust.backend.stages import StageLog
from gpuclust.cli.console import sanitize_text
from gpuclust.cli.job import create_record, get_roles, open_input, print_record
from gpuclust.io import parsing
from gpuclust.tables.column import describe_roles
from gpuclust.tables.preprocessing import encode_plan, get_estimator_metric
from gpuclust.tables.roles import RoleFinder
from gpuclust.tables.strategy import plan_method


def run_command(arguments: Namespace) -> None:
    stages = StageLog(verbose=not arguments.quiet)
    with open_input(arguments, stages) as source:
        table = source.values
        old_labels = ["cluster"] * ("cluster" in table.column_names)
        roles = dict.fromkeys(old_labels, "ignore") | get_roles(arguments)
        roles |= dict.fromkeys(arguments.labels, "ignore")
        finder = RoleFinder(arguments.missing, arguments.date_format, weights=None)
        columns, values = finder.examine_table(table, roles, arguments.jobs or pa.cpu_count())
    stages.log_message(f"{len(table):,} rows; the columns' roles:\n{describe_roles(columns)}")

    with stages.time_stage("score"):
        plan = plan_method("natural", [column for column in columns if column.is_used], len(table))
        scale = "auto" if arguments.scale is None else arguments.scale
        _, points, weights, _ = encode_plan(
            plan, values, None, scale, arguments.metric, arguments.jobs
        )
        selection = gpuclust.select_clustering(
            points,
            {name: _parse_labels(table[name]) for name in arguments.labels},
            sample_weight=weights,
            metric=get_estimator_metric(arguments.metric),
            variant=arguments.variant,
            device=arguments.device,
            n_jobs=arguments.jobs,
        )
    scores = selection.scores
    if arguments.json:
        used = [column.name for column in plan.columns]
        record = create_record(arguments) | {"variant": arguments.variant, "columns_used": used}
        print_record(record | {"scores": scores, "seconds": stages.stage_seconds})
    else:
        for name, score in scores.items():
            print(f"{sanitize_text(name)}\t{score:.6f}")


def _parse_labels(column: pa.ChunkedArray) -> np.ndarray:
    """Return a label per row. Each distinct cell is a class; empty or negative is noise."""
    levels, indices = parsing.read_levels(parsing.normalize_type(column), [])
    text = pa.chunked_array([levels], pa.string())
    numbers = parsing.try_cast_numbers(parsing.mask_values(text, parsing.MISSING_MARKERS))
    if numbers is not None:
        return numbers.to_numpy()[indices]
    classes = np.unique(levels, return_inverse=True)[1]
    return np.where(parsing.match_regex(text, r"^(-\d+)?$"), -1, classes)[indices]
