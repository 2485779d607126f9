"""Positions on a sphere. The chord between unit vectors orders pairs as the great circle does."""

from typing import Any

from gpuclust.backend import Array


def convert_to_unit_vectors(xp: Any, latitudes: Array, longitudes: Array) -> list[Array]:
    """Return the x, y and z coordinates of positions in radians."""
    radii = xp.cos(latitudes)
    return [radii * xp.cos(longitudes), radii * xp.sin(longitudes), xp.sin(latitudes)]
