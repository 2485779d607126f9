import pytest

from gpuclust import GridDensityPeaks, NaturalClustering


@pytest.fixture(params=[NaturalClustering, GridDensityPeaks], ids=["natural", "peaks"])
def method(request):
    return request.param
