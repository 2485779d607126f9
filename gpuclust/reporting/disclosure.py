"""Redaction for the report and `--explain`: only the columns in `show` disclose their cells."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuclust.backend import to_host
from gpuclust.io.errors import UsageError, join_names
from gpuclust.io.frames import convert_to_table
from gpuclust.tables.column import normalize_name
from gpuclust.tables.explanation import Explanation, Trait, format_value

# Identifiers that repeat, such as a teacher's name, are categories: their levels become traits.
IDENTIFIER_NAME = re.compile(r"(^| )(id|uuid|guid|phone|e ?mail)( |$)|name$")
EMAIL_ADDRESS = re.compile(r"\S@\S")


def validate_column_names(requested: Sequence[str], names: list[str]) -> None:
    if missing := [name for name in requested if name not in names]:
        raise UsageError(f"no column is named {join_names(missing)}; there are {join_names(names)}")


def build_explanation(model: Any, table: Any, show: Sequence[str]) -> Explanation:
    """Return `model.explain()` with cells and identifying levels only for the columns in `show`."""
    table = convert_to_table(to_host(table))
    validate_column_names(show, table.column_names)
    shown = table.select(list(dict.fromkeys(show)))
    explanation = model.explain()
    clusters = [
        cluster._replace(
            traits=[t if t.column in show else _redact_level(t) for t in cluster.traits],
            typical_rows={row: shown.slice(row, 1).to_pylist()[0] for row in cluster.typical_rows},
        )
        for cluster in explanation.clusters
    ]
    return replace(explanation, clusters=clusters)


def _redact_level(trait: Trait) -> Trait:
    if isinstance(trait.value, str) and (
        IDENTIFIER_NAME.search(normalize_name(trait.column)) or EMAIL_ADDRESS.search(trait.value)
    ):
        text = "one value" + trait.text.removeprefix(format_value(trait.value))
        return trait._replace(value=None, text=text)
    return trait
