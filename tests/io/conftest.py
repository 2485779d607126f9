import pytest

from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import read_source


@pytest.fixture
def read_text(tmp_path):
    """Returns the `Source` of a text file with the given content."""

    def read_file(content, **options):
        (tmp_path / "input.txt").write_bytes(content.encode())
        return read_source(str(tmp_path / "input.txt"), ReadOptions(**options))

    return read_file
