// Steps 9 and 10 on all rows: assign each row to the cluster with the lowest total cost.
// costs is (total_levels + 1, width). Row start[s] + x holds the cost of code x of column s for
// each cluster. The last row holds each cluster's constant, which is infinite in the padding up to
// a multiple of LANES. The last code of every column denotes an unseen level. Sums run in column
// order, so results are bit-identical on all devices.
#include "lanes.cuh"
#include "latent/histograms.cuh"

template <typename Code>
__device__ __forceinline__ void sum_costs(const Code* __restrict__ row, int n_columns,
                                          const int* __restrict__ start,
                                          const float* __restrict__ costs, i64 width,
                                          float (&sums)[LANES]) {
  EACH_LANE(lane) sums[lane] = costs[start[n_columns] * width + lane];
  for (int column = 0; column < n_columns; ++column) {
    const float* terms = costs + (start[column] + row[column]) * width;
    EACH_LANE(lane) sums[lane] += terms[lane];
  }
}

// Non-negative floats order like their bit patterns, and an integer minimum vectorizes.
template <typename Code>
__device__ __forceinline__ int find_nearest_cluster(const Code* __restrict__ row, int n_columns,
                                                    const int* __restrict__ start,
                                                    const float* __restrict__ costs, int width) {
  i64 best = 0x7FFFFFFFFFFFFFFFll;
  for (int first = 0; first < width; first += LANES) {
    float sums[LANES];
    sum_costs(row, n_columns, start, costs + first, width, sums);
    for (int lane = 0; lane < LANES; ++lane) {
      const i64 ranked = (i64)__float_as_int(sums[lane]) << 32 | (first + lane);
      best = ranked < best ? ranked : best;
    }
  }
  return (int)(best & 0x7FFFFFFF);
}

// Assign every row and accumulate the weight per cluster and level index.
// Contract  counts (n_shards, n_clusters, total_levels) starts at zero. Ties go to the lower
//           cluster.
// Mapping   Rows are distributed over workers; see latent/histograms.cuh.
// Cost      n_columns * width float additions and n_columns integer additions per row.
template <typename Code>
__global__ void count_clusters(const Code* __restrict__ codes, i64 n_rows, int n_columns,
                               const int* __restrict__ start, const float* __restrict__ costs,
                               int width, int n_clusters, const i64* __restrict__ weights,
                               int n_workers, int n_shards, i64* __restrict__ counts) {
  const Worker worker(n_rows, n_workers, n_shards);
  const i64 total_levels = start[n_columns];
  for (i64 row = worker.first_row; row < worker.stop_row; row += worker.row_step) {
    const Code* row_codes = codes + row * n_columns;
    const int cluster = find_nearest_cluster(row_codes, n_columns, start, costs, width);
    i64* table = counts + (worker.shard * n_clusters + cluster) * total_levels;
    const i64 weight = weights ? weights[row] : 1;
    for (int column = 0; column < n_columns; ++column)
      worker.add_weight(table + start[column] + row_codes[column], weight);
  }
}
KERNEL(count_clusters<u8>)
KERNEL(count_clusters<int>)

// Label every row.
// Contract  labels[row] = label_map[nearest cluster], or -1 if all its levels are unseen.
// Mapping   One thread per row.
// Cost      n_columns * width float additions per row.
template <typename Code>
__global__ void label_rows(const Code* __restrict__ codes, i64 n_rows, int n_columns,
                           const int* __restrict__ start, const float* __restrict__ costs,
                           int width, const int* __restrict__ label_map, int* __restrict__ labels) {
  const i64 row = get_thread_index();
  if (row >= n_rows) return;
  const Code* row_codes = codes + row * n_columns;
  int column = 0;
  while (column < n_columns && start[column] + row_codes[column] + 1 == start[column + 1]) ++column;
  labels[row] = column == n_columns
                    ? -1
                    : label_map[find_nearest_cluster(row_codes, n_columns, start, costs, width)];
}
KERNEL(label_rows<u8>)
KERNEL(label_rows<int>)

// Contract  Overwrites sums (n_rows, width) with every row's dissimilarity to every cluster.
// Mapping   One thread per row.
// Cost      n_columns * width float additions and width writes per row.
template <typename Code>
__global__ void compute_dissimilarities(const Code* __restrict__ codes, i64 n_rows, int n_columns,
                                        const int* __restrict__ start,
                                        const float* __restrict__ costs, int width,
                                        float* __restrict__ sums) {
  const i64 row = get_thread_index();
  if (row >= n_rows) return;
  for (int first = 0; first < width; first += LANES) {
    float tile[LANES];
    sum_costs(codes + row * n_columns, n_columns, start, costs + first, width, tile);
    EACH_LANE(lane) sums[row * width + first + lane] = tile[lane];
  }
}
KERNEL(compute_dissimilarities<u8>)
KERNEL(compute_dissimilarities<int>)
