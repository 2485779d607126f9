// One round of the merge forest.
#include "natural/dendrogram.cuh"
#include "primitives/atomics.cuh"

// A hash of the edge index breaks ties. In plain order, a chain of equal edges would merge at one
// end only. The two factors undo each other modulo 2^32.
constexpr u32 HASH = 0x9E3779B1u, INVERSE_HASH = 0x0E8B2F51u;
constexpr double MAX_LEVEL = 1 << 30;

// Contract  distances (n_edges,) gets D from each edge's sums (n_edges, 2) and its ends' volumes.
// Mapping   One thread per edge.
__global__ void measure_edges(const int* low, const int* high, const double* sums, i64 n_edges,
                              const double* volumes, double prior_overlap, double* distances) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges) return;
  const double overlap = sums[2 * edge];
  const double inverse_size = 1 / volumes[low[edge]] + 1 / volumes[high[edge]];
  distances[edge] = 2 * sums[2 * edge + 1] / overlap - log((overlap + prior_overlap) * inverse_size);
}
KERNEL(measure_edges)

// Contract  Root r gets an edge to each of its k nearest roots, at a distance of at least its
//           radius over k. Writes the edges' ends a and b, and their sums (., 2).
// Mapping   One thread per edge.
__global__ void create_remote_edges(const int* roots, const int* nearest, const double* distances,
                                    i64 n_edges, int k, const double* log_radii, double overlap,
                                    int* a, int* b, double* sums) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges) return;
  a[edge] = roots[edge / k];
  b[edge] = roots[nearest[edge]];
  sums[2 * edge] = overlap;
  sums[2 * edge + 1] = overlap * log(max(distances[edge], exp(log_radii[a[edge]]) / k));
}
KERNEL(create_remote_edges)

// A level counts steps of `tolerance` above the minimum distance, and takes at most LEVEL_BITS
// bits.
constexpr int LEVEL_BITS = 31;
__device__ __forceinline__ u64 compute_level(double distance, double minimum, double tolerance) {
  return (u64)min((distance - minimum) / tolerance, MAX_LEVEL);
}

// Higher for a lower (level, edge hash), and never 0.
__device__ __forceinline__ u64 compute_priority(u64 level, i64 edge) {
  return ~(level << 32 | (u32)edge * HASH);
}

// Contract  Raises choices[node], which starts at 0, to the highest priority of the node's edges.
//           Edges at an infinite distance are left out.
// Mapping   One thread per edge.
// Cost      At most two integer atomics an edge.
__global__ void choose_edges(const int* __restrict__ low, const int* __restrict__ high,
                           const double* __restrict__ distances, i64 n_edges,
                           const double* __restrict__ minimum, double tolerance, u64* choices) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges || distances[edge] == infinity<double>()) return;
  const u64 priority = compute_priority(compute_level(distances[edge], *minimum, tolerance), edge);
  update_maximum(choices + low[edge], priority);
  update_maximum(choices + high[edge], priority);
}
KERNEL(choose_edges)

// A merge's sort key holds, from the top: its pair's edge, as many leading bits of its level as
// fit, and its own edge plus 1. The last two are 0 for the pair itself.
__device__ __forceinline__ int count_dropped_bits(int edge_bits) {
  return max(0, LEVEL_BITS + 2 * edge_bits - 64);
}

constexpr int EDGES_PER_THREAD = 8;  // as in gpuclust/natural/merging.py

// Contract  An edge that both ends chose is a pair, and merges. One that only a source chose merges
//           too if its other end is in a pair, is hub_ratio times as large, and the edge is at most
//           `slack` above that pair's height; a source holds no seed. Appends the merges' keys to
//           `merges` in any order. *counts gets their number, and above 32 bits that of the
//           choices.
// Mapping   One thread per EDGES_PER_THREAD edges, which share one atomic.
// Cost      Two scattered loads an edge, and a few more for each chosen edge.
__global__ void list_merges(const int* __restrict__ low, const int* __restrict__ high,
                            const double* __restrict__ distances, i64 n_edges,
                            const double* __restrict__ minimum, double tolerance,
                            const u64* __restrict__ choices, const double* __restrict__ table,
                            i64 capacity, double hub_ratio, double slack, int edge_bits,
                            u64* __restrict__ merges, u64* counts) {
  const i64 first = get_thread_index() * EDGES_PER_THREAD;
  const double* volumes = table + VOLUME * capacity;
  u64 keys[EDGES_PER_THREAD], n_choices = 0;
  int n_keys = 0;
  for (i64 edge = first; edge < min(first + EDGES_PER_THREAD, n_edges); ++edge) {
    if (distances[edge] == infinity<double>()) continue;
    const u64 level = compute_level(distances[edge], *minimum, tolerance);
    const u64 priority = compute_priority(level, edge);
    const bool low_chose = choices[low[edge]] == priority,
        high_chose = choices[high[edge]] == priority;
    n_choices += low_chose + high_chose;
    if (low_chose && high_chose) keys[n_keys++] = (u64)edge << (64 - edge_bits);
    if (low_chose == high_chose) continue;

    const int source = low_chose ? low[edge] : high[edge], target = low_chose ? high[edge] : low[edge];
    const u64 pair = (u32)~choices[target] * INVERSE_HASH;
    if (choices[low[pair]] == choices[high[pair]] && volumes[source] * hub_ratio <= volumes[target] &&
        table[N_SEEDS * capacity + source] == 0 &&
        distances[edge] <= max(distances[pair], table[HEIGHT * capacity + target]) + slack)
      keys[n_keys++] = pair << (64 - edge_bits) |
                       level >> count_dropped_bits(edge_bits) << edge_bits | (u64)(edge + 1);
  }
  if (!n_choices) return;
  const i64 offset = (u32)atomicAdd(counts, n_choices << 32 | (u64)n_keys);
  for (int i = 0; i < n_keys; ++i) merges[offset + i] = keys[i];
}
KERNEL(list_merges)

// Shell sort: near linear on the almost sorted keys that it usually gets, and never quadratic.
__device__ __forceinline__ void sort_keys(u64* keys, i64 n) {
  for (i64 gap = n / 3 | 1; gap; gap = gap == 1 ? 0 : gap / 3 | 1)
    for (i64 next = gap; next < n; ++next) {
      const u64 key = keys[next];
      i64 index = next;
      for (; index >= gap && keys[index - gap] > key; index -= gap) keys[index] = keys[index - gap];
      if (index != next) keys[index] = key;
    }
}

// Contract  `merges` holds the sorted keys. The i-th makes node n_nodes + i: a pair of its two
//           ends, and a source's edge of the source and the node before. Fills in that node's
//           column of `table`, its center, its children and their parent. new_roots[node] becomes
//           the last node of the run that absorbed `node`. A source's key may be rewritten, but
//           stays a source's.
// Mapping   One thread per pair, which also walks the sources that follow it.
// Cost      O(dim) a merge.
__global__ void join_nodes(const int* __restrict__ low, const int* __restrict__ high,
                           const double* __restrict__ distances, i64 n_edges,
                           const double* __restrict__ minimum, double tolerance, u64* merges,
                           i64 n_merges,
                           int edge_bits, int n_nodes, double* table, i64 capacity, double* centers,
                           int dim, int* __restrict__ children, int* __restrict__ parents,
                           int* __restrict__ new_roots) {
  const i64 first = get_thread_index();
  const u64 edge_mask = (1ull << edge_bits) - 1;
  if (first >= n_merges || (merges[first] & edge_mask)) return;
  i64 last = first + 1;
  while (last < n_merges && (merges[last] & edge_mask)) ++last;
  const auto get_source_edge = [=](i64 merge) { return (i64)(merges[merge] & edge_mask) - 1; };
  if (count_dropped_bits(edge_bits)) {
    for (i64 merge = first + 1; merge < last; ++merge) {
      const i64 edge = get_source_edge(merge);
      merges[merge] = compute_level(distances[edge], *minimum, tolerance) << 32 | (u64)(edge + 1);
    }
    sort_keys(merges + first + 1, last - first - 1);
  }
  const i64 pair = merges[first] >> (64 - edge_bits);
  const int pair_low = low[pair], pair_high = high[pair], root = n_nodes + (int)last - 1;

  double merged[N_ROWS];  // of the node made last, so that a long run does not wait for its stores
  UNROLL
  for (int row = 0; row < N_ROWS; ++row) merged[row] = table[row * capacity + pair_low];
  new_roots[pair_low] = root;
  for (i64 merge = first; merge < last; ++merge) {
    const i64 edge = merge == first ? pair : get_source_edge(merge);
    const int node = n_nodes + (int)merge, a = merge == first ? pair_low : node - 1;
    const int b = low[edge] == pair_low || (merge > first && low[edge] == pair_high) ? high[edge]
                                                                                     : low[edge];
    double other[N_ROWS];
    UNROLL
    for (int row = 0; row < N_ROWS; ++row) other[row] = table[row * capacity + b];
    const double volume = merged[VOLUME] + other[VOLUME];
    const double fraction_a = merged[VOLUME] / volume, fraction_b = other[VOLUME] / volume;
    double squared = 0;
    for (int axis = 0; axis < dim; ++axis) {
      const double offset = centers[(i64)a * dim + axis] - centers[(i64)b * dim + axis];
      centers[(i64)node * dim + axis] = centers[(i64)b * dim + axis] + fraction_a * offset;
      squared += offset * offset;
    }
    merged[VOLUME] = volume;
    merged[VARIANCE] = fraction_a * merged[VARIANCE] + fraction_b * other[VARIANCE] +
        fraction_a * fraction_b * squared;
    merged[LOG_RADIUS] = fraction_a * merged[LOG_RADIUS] + fraction_b * other[LOG_RADIUS];
    merged[HEIGHT] = max(distances[edge], max(merged[HEIGHT], other[HEIGHT]));
    merged[N_LEAVES] += other[N_LEAVES];
    merged[N_SEEDS] += other[N_SEEDS];
    UNROLL
    for (int row = 0; row < N_ROWS; ++row) table[row * capacity + node] = merged[row];
    children[2 * (i64)node] = a;
    children[2 * (i64)node + 1] = b;
    parents[a] = parents[b] = node;
    new_roots[b] = root;
  }
}
KERNEL(join_nodes)
