"""File formats and their suffixes. Uses only the standard library, so `--help` is fast."""

import re
from pathlib import PurePath

TEXT_FORMATS = ("csv", "tsv")
OUTPUT_FORMATS = (*TEXT_FORMATS, "parquet", "arrow", "npy", "npz")
INPUT_FORMATS = (*OUTPUT_FORMATS, "excel")

FORMAT_BY_SUFFIX = {
    **{f".{name}": name for name in OUTPUT_FORMATS},
    **dict.fromkeys((".txt", ".dat", ".data"), "csv"),
    **dict.fromkeys((".feather", ".ipc", ".arrows"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    ".tab": "tsv",
    ".pq": "parquet",
}
CODEC_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+://", location) is not None


def redact_url(url: str) -> str:
    """Return a path or URL without its user, password and connection parameters."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url
    location, _, parameters = rest.partition("?")
    if "@" in parameters:  # the password contains either the ? or the @, so hide both parts
        return f"{scheme}://..."
    return f"{scheme}://{location.rpartition('@')[2]}"


def get_codec(path: str) -> str | None:
    return CODEC_BY_SUFFIX.get(PurePath(path).suffix.lower())


def get_format(path: str) -> str | None:
    """Return the format that the suffix of `path` denotes. A path without a suffix is CSV."""
    suffix = PurePath(PurePath(path).stem if get_codec(path) else path).suffix.lower()
    return FORMAT_BY_SUFFIX.get(suffix) if suffix else "csv"
