// Fuses the parallel edges of a graph: pack keys, sort them, mark their runs, reduce each run.
// An edge's pair is low * n_clusters + high, or n_clusters^2 for a loop, so that loops sort last.
#include "common.cuh"

// Sorted keys hold the pair above `index_bits` bits of edge index. If both do not fit in 64 bits,
// index_bits is 0 and `order` holds the edge indices. Values are (n_edges, n_sums or n_maxima).
#define SORTED_EDGE_PARAMETERS                                                               \
  const u64 *keys, const int *order, i64 n_edges, int index_bits, u64 n_clusters, int chunk, \
      const double *sums, int n_sums, const double *maxima, int n_maxima
#define SORTED_EDGE_ARGUMENTS \
  keys, order, n_edges, index_bits, n_clusters, chunk, sums, n_sums, maxima, n_maxima

struct SortedEdges {
  const u64* keys;
  const int* order;
  i64 n_edges;
  int index_bits;
  u64 n_clusters;
  int chunk;
  const double* sums;
  int n_sums;
  const double* maxima;
  int n_maxima;

  __device__ __forceinline__ u64 get_pair(i64 position) const { return keys[position] >> index_bits; }

  // Columns 0..n_sums-1 are the sums, and the rest the maxima.
  __device__ __forceinline__ double combine_values(int column, double a, double b) const {
    return column < n_sums ? a + b : max(a, b);
  }

  // Reduces a column over the positions first..last-1, stopping at the first of another pair.
  __device__ __forceinline__ double reduce_span(int column, u64 pair, i64 first, i64 last) const {
    double total = column < n_sums ? 0.0 : -infinity<double>();
    for (i64 position = first; position < last && get_pair(position) == pair; ++position) {
      const i64 edge = order ? order[position] : (i64)(keys[position] & ((1ull << index_bits) - 1));
      total = combine_values(column, total,
                      column < n_sums ? sums[edge * n_sums + column]
                                      : maxima[edge * n_maxima + column - n_sums]);
    }
    return total;
  }

  __device__ __forceinline__ bool fills_chunk(u64 pair, i64 first) const {
    return first + chunk <= n_edges && get_pair(first + chunk - 1) == pair;
  }
};

// Contract  keys (n_edges,) gets the key of each edge a-b, with both ends mapped through
//           merged_into unless that is null.
// Mapping   One thread per edge.
__global__ void pack_edge_keys(const int* a, const int* b, const int* merged_into, i64 n_edges,
                               u64 n_clusters, int index_bits, u64* keys) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges) return;
  const u64 u = merged_into ? merged_into[a[edge]] : a[edge];
  const u64 v = merged_into ? merged_into[b[edge]] : b[edge];
  const u64 pair = u == v ? n_clusters * n_clusters : min(u, v) * n_clusters + max(u, v);
  keys[edge] = pair << index_bits | (index_bits ? edge : 0);
}
KERNEL(pack_edge_keys)

// Contract  is_start (n_edges,) gets 1 at the first position of each pair that is not a loop.
//           partials (n_edges / chunk, n_sums + n_maxima) gets the reduction of each aligned chunk
//           of positions that one such pair fills. `chunk` is a power of two.
// Mapping   One thread per position; a chunk's first reduces it.
__global__ void mark_edge_runs(SORTED_EDGE_PARAMETERS, int* is_start, double* partials) {
  const i64 position = get_thread_index();
  if (position >= n_edges) return;
  const SortedEdges edges{SORTED_EDGE_ARGUMENTS};
  const u64 pair = edges.get_pair(position);
  const bool is_loop = pair == n_clusters * n_clusters;
  is_start[position] = !is_loop && (position == 0 || edges.get_pair(position - 1) != pair);
  if ((position & (chunk - 1)) || is_loop || !edges.fills_chunk(pair, position)) return;
  const int width = n_sums + n_maxima;
  for (int column = 0; column < width; ++column)
    partials[position / chunk * width + column] =
        edges.reduce_span(column, pair, position, position + chunk);
}
KERNEL(mark_edge_runs)

// Contract  run_counts is the inclusive scan of is_start. Writes one fused edge for each run,
//           adding in an order that no thread count changes.
// Mapping   One thread per position; a run's first reduces it.
// Cost      At most 2 * chunk + run length / chunk steps for each column.
__global__ void reduce_edge_runs(SORTED_EDGE_PARAMETERS, const int* run_counts,
                                 const double* partials, int* low, int* high, double* fused_sums,
                                 double* fused_maxima) {
  const i64 first = get_thread_index();
  if (first >= n_edges) return;
  const i64 run = first ? run_counts[first - 1] : 0;
  if (run_counts[first] == run) return;
  const SortedEdges edges{SORTED_EDGE_ARGUMENTS};
  const u64 pair = edges.get_pair(first);
  low[run] = (int)(pair / n_clusters);
  high[run] = (int)(pair - low[run] * n_clusters);
  const int width = n_sums + n_maxima;
  const bool is_long = edges.fills_chunk(pair, first);
  for (int column = 0; column < width; ++column) {
    i64 position = is_long ? (first + chunk - 1) / chunk * chunk : n_edges;
    double total = edges.reduce_span(column, pair, first, position);
    if (is_long) {
      for (; edges.fills_chunk(pair, position); position += chunk)
        total = edges.combine_values(column, total, partials[position / chunk * width + column]);
      total = edges.combine_values(column, total, edges.reduce_span(column, pair, position, n_edges));
    }
    if (column < n_sums) fused_sums[run * n_sums + column] = total;
    else fused_maxima[run * n_maxima + column - n_sums] = total;
  }
}
KERNEL(reduce_edge_runs)
