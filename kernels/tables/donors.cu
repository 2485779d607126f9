#include "lanes.cuh"

constexpr int TILE = 4 * LANES;  // donors per tile: enough independent sums to hide latency

// Contract  For each of the rows (n, dim), writes the nearest donor over the non-NaN columns (the
//           first on ties) and its squared distance. Donors are tiled as (n_tiles, dim, TILE).
// Mapping   One thread per row.
// Cost      n * dim * n_tiles * TILE differences.
__global__ void find_nearest_donors(const float* rows, i64 n, int dim, const float* tiles, int n_tiles,
                               int* nearest, float* squared_distances) {
  const i64 row = get_thread_index();
  if (row >= n) return;
  float minimum = infinity<float>();
  int donor = 0;
  for (int tile = 0; tile < n_tiles; ++tile) {
    alignas(64) float sums[TILE] = {};
    for (int column = 0; column < dim; ++column) {
      const float value = rows[row * dim + column];
      if (value != value) continue;
      const float* donor_values = tiles + ((i64)tile * dim + column) * TILE;
      UNROLL for (int first = 0; first < TILE; first += LANES) EACH_LANE(lane) {
        const float difference = donor_values[first + lane] - value;
        sums[first + lane] += difference * difference;
      }
    }
    alignas(64) float minima[LANES];
    EACH_LANE(lane) {
      minima[lane] = min(min(sums[lane], sums[LANES + lane]),
                         min(sums[2 * LANES + lane], sums[3 * LANES + lane]));
    }
    if (!mask_lanes_le(minima, minimum)) continue;
    UNROLL for (int first = 0; first < TILE; first += LANES) {
      for (u32 mask = mask_lanes_le(sums + first, minimum); mask; mask &= mask - 1) {
        const int offset = first + __ffs(mask) - 1;
        if (sums[offset] < minimum) minimum = sums[offset], donor = tile * TILE + offset;
      }
    }
  }
  nearest[row] = donor;
  squared_distances[row] = minimum;
}

KERNEL(find_nearest_donors)
