"""Read kernel signatures from CUDA source. The cooperative kernels have no host build to query."""

import re
from collections.abc import Iterator

_TYPE_CODES = {"int": "i4", "i64": "i8", "u16": "u2", "u64": "u8", "float": "f4", "double": "f8"}
_DEFINITION = re.compile(
    r"(?:template <([^>]*)>\s*)?__global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(([^)]*)\)"
)
_INSTANTIATION = re.compile(r"^KERNEL\(((\w+)(?:<(.*)>)?)\)$", re.MULTILINE)
_PARAMETER = re.compile(r"(const )?(\w+)(\*?) \w+")


def parse_signatures(source: str) -> Iterator[tuple[str, str]]:
    """The name and signature of each `KERNEL(...)` line, in the notation of host/registry.h."""
    definitions = {match[1]: match for match in _DEFINITION.findall(source)}
    for full_name, name, arguments in _INSTANTIATION.findall(source):
        template, _, parameters = definitions[name]
        template_names = re.findall(r"\w+ (\w+)", template)
        types = dict(zip(template_names, re.findall(r"\w+", arguments), strict=True))
        signature = "".join(
            ("v" if not pointer else "r" if const else "w") + _TYPE_CODES[types.get(kind, kind)]
            for const, kind, pointer in _PARAMETER.findall(parameters)
        )
        yield full_name, signature
