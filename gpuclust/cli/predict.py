"""gpuclust predict: label new rows with a saved model."""

import warnings
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import gpuclust
from gpuclust.backend.stages import StageLog
from gpuclust.cli.job import add_line_numbers, create_record, get_read_options, print_record
from gpuclust.cli.outputs import Outputs
from gpuclust.io import parsing
from gpuclust.io.errors import DataError, UsageError, join_names, offset_rows
from gpuclust.io.readers import read_batches


def run_command(arguments: Namespace) -> None:
    if arguments.output is None and not arguments.json:
        raise UsageError("no output: pass -o FILE or --json")
    stages, n_rows = StageLog(verbose=not arguments.quiet), 0
    n_flagged, first_flagged = Counter[str](), dict[str, int]()
    with ExitStack() as stack, stages.time_stage("labelling", is_transient=True):
        outputs = Outputs(stack, arguments)
        model = _load_model(arguments)
        counts = np.zeros(model.n_clusters_ + 1, np.int64)
        new_names = list(filter(None, [arguments.column, arguments.flag_column]))
        arguments.decimal = arguments.decimal or getattr(model, "decimal_mark_", None)
        options = get_read_options(arguments)
        for source in read_batches(arguments.input, options, arguments.max_memory):
            outputs.check_new_columns(source, new_names)
            with add_line_numbers(source), offset_rows(n_rows):
                labels, flags, numbers = _predict_batch(model, source.values)
            if arguments.output:
                new_columns = dict(zip(new_names, (labels, flags), strict=False))
                outputs.write_rows(source, new_columns, numbers)
            counts += np.bincount(labels + 1, minlength=len(counts))
            for entry in flags.drop_null().value_counts().tolist():
                flag = entry["values"]
                n_flagged[flag] += entry["counts"]
                first_flagged.setdefault(flag, n_rows + pc.index(flags, flag).as_py() + 1)
            if n_rows:
                stages.log_message(f"{n_rows + len(labels):,} rows ...")
            n_rows += len(labels)

    n_noise, *sizes = counts.tolist()
    stages.log_message(f"{n_rows:,} rows labeled, {n_noise:,} of them in no cluster")
    for flag, count in n_flagged.items():
        warnings.warn(
            f"{flag}: {count:,} of the rows, first row {first_flagged[flag]}", stacklevel=1
        )
    escaped_count = outputs.report_escaped_formulas()
    if arguments.json:
        record = create_record(arguments)
        record |= {"n_rows": n_rows, "k": len(sizes), "sizes": sizes, "n_noise": n_noise}
        record |= {"model": arguments.model, "flagged": n_flagged, "seconds": stages.stage_seconds}
        print_record(record | {"escaped_formulas": escaped_count})


def _load_model(arguments: Namespace) -> Any:
    model = gpuclust.load(arguments.model)
    model.set_params(device=arguments.device, n_jobs=arguments.jobs, verbose=False)
    model.max_memory = arguments.max_memory
    if isinstance(model, gpuclust.TableClustering):
        model.set_params(
            missing=[*model.missing_words(), *arguments.missing],
            date_format=arguments.date_format or model.date_format,
        )
    return model


def _predict_batch(model: Any, table: pa.Table) -> tuple[Any, pa.Array, list[str]]:
    """Return the labels, the flags, and the names of the numeric columns."""
    if isinstance(model, gpuclust.TableClustering):
        labels, flags = model.predict_with_flags(table)
        return labels, flags, [name for name, role in model.roles_.items() if role == "number"]

    # Any other estimator was saved from Python, and takes the columns without role inference.
    names = list(getattr(model, "feature_names_in_", table.column_names))
    if missing := [name for name in names if name not in table.column_names]:
        raise DataError(f"the model needs columns that the table lacks: {join_names(missing)}")
    if isinstance(model, gpuclust.AutoKModes):
        # Levels are typed and text cells are not, so cast each column to the type of its levels.
        dtypes = [pa.array(levels).type for levels in model.categories_]
        columns = list(map(_cast_levels, table.select(names).columns, dtypes + [None] * len(names)))
        numbers = []
    else:
        columns = [parsing.read_numbers(n, parsing.normalize_type(table[n]), []) for n in names]
        numbers = names
    rows = pa.table(columns, names=names)
    if numbers and not hasattr(model, "feature_names_in_"):
        rows = np.column_stack(columns)
    labels = model.predict(rows)
    return labels, pc.if_else(pa.array(labels < 0), "in no cluster", None), numbers


def _cast_levels(column: pa.ChunkedArray, dtype: pa.DataType | None) -> pa.ChunkedArray:
    if not parsing.is_text(column.type) or dtype is None or pa.types.is_null(dtype):
        return column
    return pc.if_else(pc.equal(column, ""), None, column).cast(dtype)
