"""gpuclust fit: cluster a table, and write labeled rows, a model and a report."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import numpy as np

import gpuclust
from gpuclust.backend.stages import StageLog
from gpuclust.cli.console import sanitize_text
from gpuclust.cli.job import create_record, get_roles, open_input, print_record
from gpuclust.cli.outputs import Outputs
from gpuclust.io import parsing
from gpuclust.io.errors import CellError, UsageError
from gpuclust.io.options import Source
from gpuclust.model_file import write_model
from gpuclust.reporting.disclosure import build_explanation, validate_column_names
from gpuclust.reporting.record import describe_fit


def run_command(arguments: Namespace) -> None:
    output_options = ("output", "model", "report", "json", "explain", "trust")
    if not any(getattr(arguments, name) for name in output_options):
        raise UsageError("no output: pass -o FILE, --model, --report, --explain or --json")
    if arguments.show and not (arguments.report or arguments.explain):
        raise UsageError("--show needs --report or --explain")
    stages = StageLog(verbose=not arguments.quiet)
    with ExitStack() as stack:
        outputs = Outputs(stack, arguments)
        source = stack.enter_context(open_input(arguments, stages))
        outputs.check_new_columns(source, [arguments.column])
        validate_column_names(arguments.show, source.values.column_names)
        weights = _read_weights(source, arguments.weight)
        model = _create_model(arguments, source).fit(source.values, sample_weight=weights)
        stages.stage_seconds |= model.stage_seconds_
        record = create_record(arguments) | describe_fit(model)

        verdict = None
        if arguments.json or arguments.report:
            with stages.time_stage("score"):
                record["score_name"], record["score"] = model.training_score()
        if arguments.trust:
            with stages.time_stage("trust"):
                verdict = model.assess(source.values, weights)
            record["trust"] = asdict(verdict)
        with stages.time_stage("writing"):
            if arguments.output:
                numbers = [name for name, role in model.roles_.items() if role == "number"]
                outputs.write_rows(source, {arguments.column: model.labels_}, numbers)
            if arguments.model:
                write_model(model, outputs.temp_files[arguments.model])
        record["escaped_formulas"] = outputs.report_escaped_formulas()
        record["seconds"] = stages.stage_seconds
        if arguments.report:
            from gpuclust.reporting.page import render_report

            with stages.time_stage("report"):
                page = render_report(model, source.values, verdict, record, arguments.show)
                outputs.temp_files[arguments.report].write_bytes(page)

    stages.log_message(
        f"{record['k']:,} cluster{'s' * (record['k'] != 1)} in {record['n_rows']:,} rows, "
        f"{record['n_noise']:,} of them in none, on {model.device_}"
    )
    if arguments.explain:
        print(sanitize_text(str(build_explanation(model, source.values, arguments.show))))
    if verdict is not None:
        is_printing = not arguments.json and not outputs.uses_standard_output
        (print if is_printing else stages.log_message)(str(verdict))
    if arguments.json:
        print_record(record)


def _create_model(arguments: Namespace, source: Source) -> Any:
    # The labels of an earlier run and the weights are not features.
    ignored = {"cluster", arguments.column, arguments.weight} & set(source.values.column_names)
    model = gpuclust.TableClustering()
    # An option that is named like a parameter sets it.
    model.set_params(**{k: v for k, v in vars(arguments).items() if k in model.get_params()})
    return model.set_params(
        roles=dict.fromkeys(sorted(ignored), "ignore") | get_roles(arguments),
        scale="auto" if arguments.scale is None else arguments.scale,
        n_jobs=arguments.jobs,
        verbose=not arguments.quiet,
    )


def _read_weights(source: Source, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    validate_column_names([name], source.values.column_names)
    weights = parsing.read_numbers(name, parsing.normalize_type(source.values[name]), [])
    if not (weights >= 0).all():
        row = int((weights >= 0).argmin())
        raise CellError(row, name, f"a weight must be present and at least 0; got {weights[row]}")
    return weights
