"""A corrupt file is read as a valid table or rejected with a `DataError`."""

import numpy as np
import pytest
from pyarrow import feather, parquet

from gpuclust.io.errors import DataError
from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import read_batches
from gpuclust.tables.students import student_table

TABLE, X = student_table(20)[0], np.arange(12.0).reshape(4, 3)
WRITERS = {
    "f.parquet": lambda path: parquet.write_table(TABLE, path, compression=None),
    "f.arrow": lambda path: feather.write_feather(TABLE, path, compression="uncompressed"),
    "f.npy": lambda path: np.save(path, X),
    "f.npz": lambda path: np.savez_compressed(path, a=X, b=X),
    "f.txt": lambda path: np.savetxt(path, X, "%5.1f", header="a b c", footer="end"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_mutated_file_is_read_or_rejected(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    original, rng, rejected_count = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        content = bytearray(original)
        content[rng.integers(len(content))] = rng.choice(list(b'\x00\xff\x7f\n"( 9'))
        path.write_bytes(content)
        try:
            for source in read_batches(str(path), ReadOptions(), None):
                source.rows.validate(full=True)
        except DataError:
            rejected_count += 1
    assert 0 < rejected_count < 200
