"""Database input and output, through SQLAlchemy."""

import re
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
import sqlalchemy as sa

from gpuclust.io.conversion import convert_column_errors
from gpuclust.io.errors import DataError, UsageError
from gpuclust.io.frames import build_table
from gpuclust.io.permissions import InputAccess
from gpuclust.io.sql_types import configure_psycopg, convert_from_sql, convert_to_sql

INSERTED_BATCH_ROWS = 10_000
EXAMPLE_URLS = "sqlite:///school.db or postgresql://user@host/school"
UNESCAPED_AT_SIGN = "write an @ in a database password as %40"
# A longer quotation in an error message is more than a name or an operator with its types.
MAX_EXCERPT_WORDS = 4
# Failures of the system rather than of the data. PostgreSQL's SQLSTATE classes are insufficient
# resources and system error.
SQLITE_SYSTEM_ERRORS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM)
POSTGRESQL_SYSTEM_ERRORS = ("53", "58")


class DatabaseError(DataError):
    """The database rejected the connection or a statement."""


def read_query(url: str, query: str | None, table: str | None) -> pa.Table:
    """Return the rows of `query` or of `table`, through a read-only connection."""
    if (query is None) == (table is None):
        raise UsageError("a database needs either --query SQL or --table NAME")
    with _open_connection(url, read_only=True, query=query) as connection:
        if query is not None:
            result = _execute_query(connection, query)
        else:
            name, schema = _split_table_name(connection, str(table))
            select_all = sa.select(sa.text("*")).select_from(sa.table(name, schema=schema))
            result = connection.execute(select_all)
        names = list(result.keys())
        type_codes = [description[1] for description in result.cursor.description]
        rows = result.fetchall()
    columns = zip(*rows, strict=True) if rows else [() for _ in names]
    return build_table(names, map(convert_from_sql, columns, type_codes))


def _execute_query(connection: sa.Connection, query: str) -> sa.CursorResult:
    """Execute `query` as exactly one statement: after a COMMIT, a second one could write."""
    # sqlite3 rejects a second statement. So does a psycopg server-side cursor, which also accepts
    # nothing but a query. For other drivers, only the absence of a semicolon rules one out.
    is_psycopg = connection.dialect.driver == "psycopg"
    if not (is_psycopg or connection.dialect.driver == "pysqlite") and ";" in query.rstrip("; \n"):
        raise UsageError("with this database driver, --query may have a semicolon only at its end")
    # With no_parameters, neither % nor :name is a placeholder.
    options = {"no_parameters": True, "stream_results": is_psycopg}
    return connection.exec_driver_sql(query, execution_options=options)


@contextmanager
def create_table(
    url: str, table: str, overwrite: bool, access: InputAccess
) -> Iterator["TableWriter"]:
    """Yield a writer in a transaction that commits if the block succeeds, else rolls back."""
    file = get_sqlite_file(url)
    if file is None and _parse_url(url).get_backend_name() == "sqlite":
        raise UsageError("an in-memory database would lose the output; use sqlite:///FILE")
    new_file = file.resolve() if file is not None and not file.exists() else None
    if new_file is not None:
        access.create_file(new_file)
    elif file is not None and file.is_file():
        read_bits = file.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
        if read_bits & access.get_forbidden_bits(file):
            raise UsageError(
                f"{file} is readable by users who cannot read the input: restrict it with "
                "chmod go-rwx, or write to a new database"
            )
    try:
        with _open_connection(url, read_only=False) as connection:
            yield TableWriter(connection, table, overwrite)
            connection.commit()
    except BaseException:
        if new_file is not None:
            for suffix in ("", "-journal"):
                Path(f"{new_file}{suffix}").unlink(missing_ok=True)
        raise


class TableWriter:
    """Verifies on construction that the table can be created, and inserts rows later."""

    def __init__(self, connection: sa.Connection, table: str, overwrite: bool) -> None:
        self._connection = connection
        self._table: sa.Table | None = None
        self._name, self._schema = _split_table_name(connection, table)
        if sa.inspect(connection).has_table(self._name, self._schema) and not overwrite:
            raise UsageError(f"the table {table!r} exists; pass --overwrite to replace it")
        self._replace_table([sa.Column("probe", sa.Integer)])
        connection.rollback()  # no lock is held during the fit

    def write_table(self, rows: pa.Table) -> None:
        """Add rows. The first call creates the table."""
        dialect = self._connection.dialect
        keys = [f"c{index}" for index in range(rows.num_columns)]
        for start in range(0, len(rows), INSERTED_BATCH_ROWS):
            batch = rows[start : start + INSERTED_BATCH_ROWS]
            sql_types, columns = [], []
            for name, column in zip(batch.column_names, batch.columns, strict=True):
                with convert_column_errors(name, dialect.name):
                    if len(name.encode()) > dialect.max_identifier_length:
                        raise ValueError(f"its name exceeds {dialect.max_identifier_length} bytes")
                    sql_type, values = convert_to_sql(name, column, dialect.name)
                    sql_types.append(sql_type)
                    columns.append(values.to_pylist())
            if self._table is None:
                named = zip(rows.column_names, keys, sql_types, strict=True)
                self._table = self._replace_table(
                    [sa.Column(name or key, kind, key=key, quote=True) for name, key, kind in named]
                )
            records = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
            self._connection.execute(self._table.insert(), records)

    def _replace_table(self, columns: list[sa.Column]) -> sa.Table:
        if self._connection.dialect.name == "sqlite":
            self._connection.exec_driver_sql("BEGIN")  # the driver opens none for DROP or CREATE
        table = sa.Table(self._name, sa.MetaData(), *columns, schema=self._schema, quote=True)
        table.drop(self._connection, checkfirst=True)
        table.create(self._connection)
        return table


def get_sqlite_file(url: str) -> Path | None:
    parsed = _parse_url(url)
    name = parsed.database
    if parsed.get_backend_name() != "sqlite" or not name:
        return None
    if name.startswith("file:") and "uri" in parsed.query:
        name = unquote(urlsplit(name).path)
    return None if name == ":memory:" or parsed.query.get("mode") == "memory" else Path(name)


def _parse_url(url: str) -> sa.URL:
    if not url.startswith("sqlite") and url.partition("?")[0].count("@") > 1:
        raise UsageError(UNESCAPED_AT_SIGN)
    try:
        parsed = sa.make_url(re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url))
        parsed.get_dialect()
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(
            f"expected a database URL such as {EXAMPLE_URLS}; nothing is downloaded"
        ) from None
    if "@" in (parsed.host or ""):
        raise UsageError(UNESCAPED_AT_SIGN)
    return parsed


@contextmanager
def _open_connection(
    url: str, read_only: bool, query: str | None = None
) -> Iterator[sa.Connection]:
    parsed, file = _parse_url(url), get_sqlite_file(url)
    if file is not None and read_only:
        parsed = parsed.set(database=file.absolute().as_uri(), query={"mode": "ro", "uri": "true"})
    try:
        # Nested values are bound as JSON text that is already serialized.
        is_tested = parsed.get_backend_name() in ("sqlite", "postgresql")
        options = {"json_serializer": str} if is_tested else {}
        engine = sa.create_engine(parsed, poolclass=sa.NullPool, **options)
        with engine.connect() as connection:
            if read_only:
                _configure_reading(connection)
            yield connection
    except ImportError as error:
        raise UsageError(f"this database needs a driver: pip install {error.name}") from None
    except sa.exc.SQLAlchemyError as error:
        cause = getattr(error, "orig", None) or error
        message = _describe_error(cause, query)
        for secret in _list_secrets(parsed):
            message = message.replace(secret, "***").replace(quote(secret, safe=""), "***")
        if parsed.username:  # with a mistyped separator, it contains the password
            message = message.replace(f'"{parsed.username}"', '"***"')
        error_type = OSError if _is_system_error(cause) else DatabaseError
        raise error_type(f"database error: {message}") from None


def _configure_reading(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execution_options(postgresql_readonly=True)
    if connection.dialect.driver == "psycopg":
        configure_psycopg(connection)
    driver = connection.connection.driver_connection
    if isinstance(driver, sqlite3.Connection):
        driver.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO create files


def _is_system_error(error: Any) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    sqlstate = getattr(error, "sqlstate", None) or ""
    return primary_code in SQLITE_SYSTEM_ERRORS or sqlstate.startswith(POSTGRESQL_SYSTEM_ERRORS)


def _describe_error(error: Any, query: str | None) -> str:
    """Return the driver's message without its excerpt of `query`, or any literal of `query`."""
    primary = getattr(getattr(error, "diag", None), "message_primary", None)
    message = " ".join((primary or str(error)).split())
    if query is None:
        return message
    if getattr(error, "sqlstate", None) == "42601":  # syntax error, also for any other statement
        message += "; --query takes one read-only SELECT statement"
    # Quoting rules differ by dialect, so all that follows the first quote may be a literal.
    literals = " ".join(re.findall(r"""(?s)['"`$].*|\b\d\w*""", query)).casefold()

    def mask_word(word: re.Match[str]) -> str:
        return "***" if word[0].casefold() in literals else word[0]

    def mask_excerpt(excerpt: re.Match[str]) -> str:
        # Drivers that are not tested may quote the whole statement.
        is_long = len(excerpt[0].split()) > MAX_EXCERPT_WORDS
        return "***" if is_long else re.sub(r"\w+", mask_word, excerpt[0])

    return re.sub(r"""['"].*['"]|(?<=: )(?!syntax error$).*""", mask_excerpt, message)


def _list_secrets(url: sa.URL) -> list[str]:
    secrets = [url.password] if url.password else []
    for key, values in url.normalized_query.items():
        if re.search("pass|pwd|secret|token|key|connect", key, re.IGNORECASE):
            secrets += filter(None, values)
    return secrets


def _split_table_name(connection: sa.Connection, table: str) -> tuple[str, str | None]:
    """Split `table` as schema.name if that schema exists; else the dot is part of the name."""
    schema, dot, name = table.partition(".")
    return (name, schema) if dot and sa.inspect(connection).has_schema(schema) else (table, None)
