"""Reads Parquet files, one batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow
import pyarrow.parquet

from edge_client.ingest.formats.containers import Member
from edge_client.ingest.formats.source import (
    SAMPLE_ROWS,
    Batch,
    Repairs,
    Source,
    WantedColumns,
    numbered_rows,
)
from shared_models.util.errors import InputError

_BATCH_ROWS = 1 << 15


class ParquetSource(Source):
    format = "parquet"

    def __init__(self, member: Member) -> None:
        with _open_parquet(member) as file:
            super().__init__(member.name, file.schema_arrow.names)
            for rows in file.iter_batches(SAMPLE_ROWS):
                self.sample = self._cells(rows, frozenset())
                break

    def batches(self, member: Member, wanted: WantedColumns, repairs: Repairs) -> Iterator[Batch]:
        done = 0
        with _open_parquet(member) as file:
            for rows in file.iter_batches(_BATCH_ROWS):
                lines = numbered_rows(done + 1, len(rows))
                done += len(rows)
                position = member.file.size * done // file.metadata.num_rows
                cells = self._cells(rows, wanted.numbers)
                yield Batch(cells, lines, f"{self.name}, row", position=position)

    def _cells(self, rows: pyarrow.RecordBatch, numbers: frozenset[str]) -> pl.DataFrame:
        columns = zip(self.columns, rows.columns, strict=True)
        return pl.DataFrame(
            [
                _as_number_or_text(pl.Series(name, column), name in numbers)
                for name, column in columns
            ]
        )


def _as_number_or_text(column: pl.Series, as_number: bool) -> pl.Series:
    dtype = column.dtype
    if dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    elif dtype.is_nested() or dtype == pl.Binary:
        column = pl.Series(column.name, [repr(cell) for cell in column.to_list()], pl.String)
    is_number = column.dtype.is_numeric() or dtype == pl.Boolean
    return column.cast(pl.Float64 if as_number and is_number else pl.String)


@contextmanager
def _open_parquet(member: Member) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with member.as_plain_file() as path, pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{member.name}: the Parquet file is damaged or cut short ({cause})"
        ) from error
