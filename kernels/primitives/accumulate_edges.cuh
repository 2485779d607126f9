// Accumulates the neighbor relations between different clusters. A method supplies the values of
// one relation; gpuclust/graph/cluster_graph.py launches its kernel.
#pragma once
#include "common.cuh"

// The leading parameters of every accumulating kernel, and the arguments that pass them on.
#define EDGE_PARAMETERS                                                                      \
  const int *labels, const int *order, i64 n_points, const int *neighbors, int stride, int width, \
      int run, i64 *offsets, int *own_labels, int *other_labels, double *sums, double *maxima
#define EDGE_ARGUMENTS \
  labels, order, n_points, neighbors, stride, width, run, offsets, own_labels, other_labels, sums, \
      maxima

// Contract  For each point p and each of its first `width` neighbors q with another label, calls
//           compute_values(p, q, p * stride + column, values). The first N_SUMS values add up over
//           a pair of clusters, and the N_MAXIMA others keep their largest. With null own_labels,
//           each thread only counts its partial sums, into offsets[thread]. Otherwise `offsets` is
//           the inclusive scan of those counts, and the partial sums are written: two labels, sums
//           (., N_SUMS) and maxima (., N_MAXIMA). `width` is at most 64, and `distances` are only
//           prefetched for `compute_values`.
// Mapping   One thread per `run` positions of `order`, which lists the points by cluster. It
//           gathers in a small table, written out when full or when the cluster changes.
// Cost      n_points * width label loads; no atomics, and the order of each sum is fixed.
template <int N_SUMS, int N_MAXIMA, class T, class ComputeValues>
__device__ __forceinline__ void accumulate_edges(EDGE_PARAMETERS, const T* distances,
                                                ComputeValues compute_values) {
  constexpr int N_VALUES = N_SUMS + N_MAXIMA, SLOT_BITS = 6, N_SLOTS = 1 << SLOT_BITS;
  constexpr int LOOK_AHEAD = 4;  // a cluster's lists lie far apart in memory
  const i64 thread = get_thread_index(), first = thread * run;
  if (first >= n_points) return;
  int others[N_SLOTS];
  double table[N_SLOTS][N_VALUES];
  for (int slot = 0; slot < N_SLOTS; ++slot) others[slot] = -1;
  u64 used = 0;
  int n_used = 0, own = -1;
  const bool is_writing = own_labels;
  i64 next = is_writing && thread ? offsets[thread - 1] : 0;

  const auto flush_table = [&] {
    for (; used; used &= used - 1, ++next) {
      const int slot = __ffsll(used) - 1;
      if (is_writing) {
        own_labels[next] = own;
        other_labels[next] = others[slot];
        for (int v = 0; v < N_SUMS; ++v) sums[next * N_SUMS + v] = table[slot][v];
        for (int v = N_SUMS; v < N_VALUES; ++v) maxima[next * N_MAXIMA + v - N_SUMS] = table[slot][v];
      }
      others[slot] = -1;
    }
    n_used = 0;
  };

  for (i64 position = first; position < min(first + run, n_points); ++position) {
    const int point = order[position];
    if (labels[point] != own) flush_table();
    own = labels[point];
    if (position + LOOK_AHEAD < n_points) {
      const i64 upcoming = (i64)order[position + LOOK_AHEAD] * stride;
      prefetch(neighbors + upcoming, width);
      if (is_writing) prefetch(distances + upcoming, width);
    }
    // Whether a relation crosses is unpredictable, so those that do are marked without a branch.
    const i64 list = (i64)point * stride;
    u64 edge_mask = 0;
    for (int column = 0; column < width; ++column)
      edge_mask |= (u64)(labels[neighbors[list + column]] != own) << column;
    for (; edge_mask; edge_mask &= edge_mask - 1) {
      const i64 entry = list + __ffsll(edge_mask) - 1;
      const int other = labels[neighbors[entry]];
      if (n_used == N_SLOTS / 2) flush_table();
      int slot = (u32)other * 0x9E3779B1u >> (32 - SLOT_BITS);  // Fibonacci hashing
      while (others[slot] != other && others[slot] >= 0) slot = (slot + 1) % N_SLOTS;
      if (others[slot] < 0) {
        others[slot] = other;
        used |= 1ull << slot;
        ++n_used;
        for (int v = 0; v < N_VALUES; ++v) table[slot][v] = v < N_SUMS ? 0.0 : -infinity<double>();
      }
      if (!is_writing) continue;
      double values[N_VALUES];
      compute_values(point, neighbors[entry], entry, values);
      for (int v = 0; v < N_VALUES; ++v)
        table[slot][v] = v < N_SUMS ? table[slot][v] + values[v] : max(table[slot][v], values[v]);
    }
  }
  flush_table();
  if (!is_writing) offsets[thread] = next;
}
