// Hamming distances between rows of codes, 32 columns at a time.
//
// Rows are stored as bit planes, (n_words, n_planes, stride): bit j of [word, plane, row] is bit
// `plane` of the row's code in column 32 * word + j. Two rows differ in a column if any plane
// differs there, so a distance is one popcount per word. stride is n_rows rounded up to TILE.
#include "lanes.cuh"

constexpr int TILE = 2 * LANES;

struct Planes {
  const u32* __restrict__ bits;
  i64 stride;
};

// Distances from one query to the rows first .. first + TILE.
__device__ __forceinline__ void compute_tile_distances(Planes queries, i64 query, Planes rows,
                                                       i64 first, int n_words, int n_planes,
                                                       int (&distances)[TILE]) {
  for (int j = 0; j < TILE; ++j) distances[j] = 0;
  for (int word = 0; word < n_words; ++word) {
    u32 differ[TILE] = {};
    for (int plane = word * n_planes; plane < (word + 1) * n_planes; ++plane) {
      const u32 query_bits = queries.bits[plane * queries.stride + query];
      const u32* row_bits = rows.bits + plane * rows.stride + first;
      for (int j = 0; j < TILE; ++j) differ[j] |= query_bits ^ row_bits[j];
    }
    for (int j = 0; j < TILE; ++j) distances[j] += __popc(differ[j]);
  }
}

// Contract  codes (n_rows, n_columns), each below 2^n_planes. Writes the first n_rows of planes.
// Mapping   One thread per row.
// Cost      n_planes shifts per cell.
template <typename Code>
__global__ void pack_planes(const Code* __restrict__ codes, i64 n_rows, int n_columns, int n_planes,
                            i64 stride, u32* __restrict__ planes) {
  const i64 row = get_thread_index();
  if (row >= n_rows) return;
  for (int word = 0; 32 * word < n_columns; ++word) {
    const Code* row_codes = codes + row * n_columns + 32 * word;
    const int n_bits = n_columns - 32 * word < 32 ? n_columns - 32 * word : 32;
    for (int plane = 0; plane < n_planes; ++plane) {
      u32 bits = 0;
      for (int j = 0; j < n_bits; ++j) bits |= (((u32)row_codes[j] >> plane) & 1u) << j;
      planes[(word * n_planes + plane) * stride + row] = bits;
    }
  }
}
KERNEL(pack_planes<u8>)
KERNEL(pack_planes<int>)

// Contract  Overwrites distances (n_queries, n_rows).
// Mapping   One thread per query and tile of rows; adjacent threads take adjacent tiles.
// Cost      n_words popcounts and one write per pair.
__global__ void compute_hamming_distances(const u32* __restrict__ queries, i64 n_queries, i64 query_stride,
                                  const u32* __restrict__ rows, i64 n_rows, i64 row_stride,
                                  int n_words, int n_planes, int* __restrict__ distances) {
  const i64 n_tiles = row_stride / TILE, query = get_thread_index() / n_tiles;
  if (query >= n_queries) return;
  const i64 first = get_thread_index() % n_tiles * TILE;
  int tile[TILE];
  compute_tile_distances({queries, query_stride}, query, {rows, row_stride}, first, n_words,
                         n_planes, tile);
  for (int j = 0; j < TILE; ++j)
    if (first + j < n_rows) distances[query * n_rows + first + j] = tile[j];
}
KERNEL(compute_hamming_distances)

__device__ __forceinline__ void fill_histogram(Planes rows, i64 query,
                                               const i64* __restrict__ weights, int n_words,
                                               int n_planes, i64* bins, int bin_step) {
  for (i64 first = 0; first < rows.stride; first += TILE) {
    int tile[TILE];
    compute_tile_distances(rows, query, rows, first, n_words, n_planes, tile);
    for (int j = 0; j < TILE; ++j) bins[tile[j] * bin_step] += weights[first + j];
  }
}

// Compute, per row, the histogram of weight by distance, including the row itself.
// Contract  weights (stride,) is zero past n_rows. histograms (n_rows, n_bins) starts at zero, and
//           n_bins exceeds the number of columns. Blocks have at most 128 threads.
// Mapping   One thread per row; a warp iterates in lockstep, so loads are broadcast. On a GPU, per-
//           thread histograms of up to 48 bins are staged in shared memory.
// Cost      n_rows^2 * n_words popcounts; no atomics, and no matrix of distances.
__global__ void compute_distance_histograms(const u32* __restrict__ planes, i64 n_rows, i64 stride,
                                    int n_words, int n_planes, const i64* __restrict__ weights,
                                    int n_bins, i64* __restrict__ histograms) {
  const i64 row = get_thread_index();
  if (row >= n_rows) return;
  i64* histogram = histograms + row * n_bins;
  constexpr int STAGED_BINS = 48;
  if (n_bins > STAGED_BINS) {
    fill_histogram({planes, stride}, row, weights, n_words, n_planes, histogram, 1);
    return;
  }
#if ON_GPU
  constexpr int STEP = 128;
  __shared__ i64 block_bins[STAGED_BINS * STEP];
  i64* bins = block_bins + threadIdx.x;
#else
  constexpr int STEP = 1;
  i64 bins[STAGED_BINS];
#endif
  for (int bin = 0; bin < n_bins; ++bin) bins[bin * STEP] = 0;
  fill_histogram({planes, stride}, row, weights, n_words, n_planes, bins, STEP);
  for (int bin = 0; bin < n_bins; ++bin) histogram[bin] = bins[bin * STEP];
}
KERNEL(compute_distance_histograms)

// Compute each row's minimum distance to a preceding row.
// Contract  Rows are sorted by descending density. Overwrites nearest (n_rows,); row 0 gets 2^30.
// Mapping   One thread per row; a warp iterates over the preceding rows in lockstep.
// Cost      n_rows^2 / 2 * n_words popcounts.
__global__ void find_nearest_preceding(const u32* __restrict__ planes, i64 n_rows, i64 stride,
                                   int n_words, int n_planes, int* __restrict__ nearest) {
  const i64 row = get_thread_index();
  if (row >= n_rows) return;
  constexpr int NO_PRECEDING_ROW = 1 << 30;
  int minima[TILE];
  for (int j = 0; j < TILE; ++j) minima[j] = NO_PRECEDING_ROW;
  for (i64 first = 0; first < row; first += TILE) {
    int tile[TILE];
    compute_tile_distances({planes, stride}, row, {planes, stride}, first, n_words, n_planes, tile);
    const int n_earlier = row - first < TILE ? (int)(row - first) : TILE;
    for (int j = 0; j < TILE; ++j) {
      const int distance = j < n_earlier ? tile[j] : NO_PRECEDING_ROW;
      minima[j] = distance < minima[j] ? distance : minima[j];
    }
  }
  int result = NO_PRECEDING_ROW;
  for (int j = 0; j < TILE; ++j) result = minima[j] < result ? minima[j] : result;
  nearest[row] = result;
}
KERNEL(find_nearest_preceding)
