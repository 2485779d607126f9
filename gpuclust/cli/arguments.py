"""The command's arguments and its help."""

import argparse
import codecs
import re
from functools import partial
from typing import Any, NoReturn

from gpuclust import __version__
from gpuclust.io.errors import UsageError
from gpuclust.io.formats import INPUT_FORMATS

EXIT_CODES = "exit codes: 0 success, 2 usage, 3 data or model, 4 file system or device, 130 Ctrl-C"
ROLE_HELP = "number, category, date, vector, id, text or ignore"
NEIGHBORS_HELP = "approximate is faster on many rows of many columns"
VARIANT_HELP = "published follows the patent's steps as written"
REPEATABLE: dict[str, Any] = {"action": "append", "default": []}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse_arguments(args: list[str]) -> argparse.Namespace:
    """Parse `args`. Unrecognized values are not echoed: they may be part of a query or URL."""
    parser = build_parser()
    arguments, unrecognized = parser.parse_known_args(args)
    if unrecognized:
        options = [re.match(r"--?[A-Za-z][\w-]*", value) for value in unrecognized]
        redacted = " ".join(option[0] if option else "..." for option in options)
        parser.error(f"unrecognized arguments: {redacted}; quote a value that contains spaces")
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gpuclust", description="Find the clusters of any table.", epilog=EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"gpuclust {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=EXIT_CODES)

    fit = add_command("fit", "cluster a table, and write its rows with their cluster")
    _add_output_options(fit)
    add = fit.add_argument_group("results").add_argument
    add("--model", metavar="FILE", help="save the model, for predict")
    add("--report", metavar="FILE.html", help="write a page that explains the clusters")
    add("--explain", action="store_true", help="print what each cluster is")
    add("--show", metavar="COLUMN", help="show its cells in --report and --explain", **REPEATABLE)
    add("--trust", action="store_true", help="assess stability by refitting (up to 13 fits)")
    add = fit.add_argument_group("clustering").add_argument
    add("--method", **_list_choices("auto", "natural", "peaks", "modes", "mixture"))
    add("-k", "--n-clusters", type=_parse_positive, metavar="N", help="exactly N clusters")
    add("--resolution", type=float, default=1.0, help="higher gives more clusters (default: 1)")
    add("--sample-size", type=_parse_positive, metavar="N", help="fit N points, and label the rest")
    add("--weight", metavar="COLUMN", help="a row of weight w counts as w copies")
    add("--neighbors", **_list_choices("exact", "approximate"), help=NEIGHBORS_HELP)
    _add_variant_and_metric(add)
    _add_column_options(fit)

    predict = add_command("predict", "label new rows with a saved model")
    predict.add_argument("model", metavar="MODEL", help="a file written by fit --model")
    add = _add_output_options(predict)
    add("--flag-column", metavar="NAME", help="also write why a row is flagged")

    score = add_command("score", "print the natural score of label columns; higher is better")
    score.add_argument(
        "--labels",
        metavar="COLUMN",
        nargs="+",
        action="extend",
        required=True,
        help="the columns to score; a negative or empty label is noise",
    )
    _add_variant_and_metric(score.add_argument)
    _add_column_options(score)

    demo = add_command("demo", "cluster two generated examples")
    demo.add_argument("-o", "--output", metavar="FILE", help="save the generated student table")
    add = add_command("doctor", "check each device, and suggest a fix if it fails").add_argument
    add("--json", action="store_true", help="print the results as JSON")
    add("--precompile", action="store_true", help="compile every GPU kernel into the cache")
    add("--arch", metavar="ARCH", help="compute capability for --precompile", **REPEATABLE)

    for reader in (fit, predict, score):
        _add_input_options(reader)
    for runner in (fit, predict, score, demo):
        add = runner.add_argument_group("running").add_argument
        add("--device", **_list_choices("auto", "cuda", "cpu", "numpy"))
        add("--jobs", type=_parse_positive, metavar="N", help="CPU threads (default: all)")
        if runner is not demo:
            add("--json", action="store_true", help="print the run's record")
            add("-q", "--quiet", action="store_true", help="show only warnings and errors")
        if runner in (fit, predict):
            add("--max-memory", type=_parse_size, metavar="SIZE", help="such as 2GB (default: all)")
        if runner is fit:
            add("--scheduler", metavar="ADDRESS", help="run the method on a Dask cluster")
    return parser


def _list_choices(*choices: str) -> dict[str, Any]:
    """Return the settings of an option that takes one of `choices`, by default the first."""
    return {"choices": choices, "default": choices[0]}


def _add_variant_and_metric(add: Any) -> None:
    add("--metric", **_list_choices("euclidean", "cosine", "haversine"))
    add("--variant", **_list_choices("refined", "published"), help=VARIANT_HELP)


def _add_output_options(parser: argparse.ArgumentParser) -> Any:
    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        help="a .csv, .tsv, .parquet, .arrow, .npy or .npz file, - or a database URL",
    )
    add("--output-table", metavar="NAME", help="the table to create in the output database")
    add("--column", default="cluster", metavar="NAME", help="the new column (default: cluster)")
    add("--overwrite", action="store_true", help="allow replacing the input, that column or table")
    add(
        "--escape-formulas",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="in CSV and TSV, put ' before text that a spreadsheet would run (default: on)",
    )
    return add


def _add_column_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns").add_argument
    add("--role", metavar="COLUMN=ROLE", type=_parse_role, help=ROLE_HELP, **REPEATABLE)
    add("--ignore", metavar="COLUMN", help="exclude a column", **REPEATABLE)
    add(
        "--scale",
        action=argparse.BooleanOptionalAction,
        help="divide numbers by their spread (default: when their units differ)",
    )


def _add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", metavar="INPUT", help="a file, a Parquet directory, - or a database URL"
    )
    add = parser.add_argument_group("reading").add_argument
    add("--query", metavar="SQL", help="the rows to read from a database")
    add("--table", metavar="NAME", help="the database table to read")
    add("--format", choices=INPUT_FORMATS, help="default: by the file's suffix")
    add("--sheet", metavar="NAME", help="the worksheet to read")
    add("--delimiter", type=_parse_delimiter, metavar="CHAR", help="one character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", type=_parse_encoding, default="utf-8", metavar="NAME", help="default: utf-8")
    add("--skip-rows", type=_parse_count, default=0, metavar="N", help="lines above the header")
    add("--header", action=argparse.BooleanOptionalAction, help="whether row 1 names the columns")
    add("--missing", metavar="WORD", help="a missing-value marker", **REPEATABLE)
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")


def _parse_count(value: str, minimum: int = 0) -> int:
    if not value.isdecimal() or int(value) < minimum:
        raise argparse.ArgumentTypeError(f"expected an integer >= {minimum}, got {value!r}")
    return int(value)


_parse_positive = partial(_parse_count, minimum=1)


def _parse_size(value: str) -> int | None:
    from gpuclust.backend.memory import parse_bytes

    try:
        return parse_bytes(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a size such as 2GB, got {value!r}") from None


def _parse_role(value: str) -> tuple[str, str]:
    column, equals, role = value.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected COLUMN=ROLE, got {value!r}")
    return column, role


def _parse_delimiter(value: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one ASCII character, got {value!r}")
    return character


def _parse_encoding(value: str) -> str:
    try:
        "".encode(value)  # rejects non-text codecs such as base64
        return codecs.lookup(value).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown text encoding {value!r}") from None
