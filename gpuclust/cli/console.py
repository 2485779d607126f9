"""Progress, warnings and errors on standard error."""

import io
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import TextIO

ERASE_LINE = "\r\x1b[K"
CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
# A URL, also a mistyped one: anything with user:password@, or a database's name and then a : or @.
URL = re.compile(r"(?is)[a-z][\w+.-]*://|.*:.*@|(postgres|mysql|mariadb|mssql|oracle).*[:@]")
QUERY = re.compile(r"(?i)[\s(]*(select|with|values)\s")
PASSWORD_PARAMETER = re.compile(r"""(?i)\b(password|passwd|pwd)\s*=\s*('.*'|".*"|\{.*\}|\S+)""")


class Console(io.TextIOBase):
    """A line-buffered stream. On a terminal, the next line overwrites one that ends in " ..."."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._partial_line = ""

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, text: str) -> int:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in map(sanitize_text, lines):
            if self.isatty():
                self._stream.write(ERASE_LINE + line + ("" if line.endswith(" ...") else "\n"))
            else:
                self._stream.write(line + "\n")
        self._stream.flush()
        return len(text)


def sanitize_text(text: str) -> str:
    """Return `text` with control characters replaced, so it cannot control the terminal."""
    return CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)


def sanitize_message(message: str, args: Sequence[str]) -> str:
    """Return `message` on one line, with each URL and query in `args` redacted."""
    for arg in args:
        value = arg.partition("=")[2] if arg.startswith("--") else re.sub("^-o", "", arg)
        if QUERY.match(value) or URL.match(value):
            placeholder = "<query>" if QUERY.match(value) else "<URL>"
            for text in (value, str(PurePath(value))):
                message = message.replace(text, placeholder).replace(repr(text)[1:-1], placeholder)
    message = PASSWORD_PARAMETER.sub(r"\1=***", message)
    return " ".join(line.strip() for line in message.splitlines())
