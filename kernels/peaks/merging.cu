// One round of step 8: each cluster chooses its densest edge to a similar cluster.
#include "peaks/cluster_edges.cuh"
#include "primitives/atomics.cuh"

// Contract  heights (n_edges,) gets the ordered bits of each similar edge's height, and 0 for the
//           others. Raises best_heights[cluster], which starts at 0. `is_protected` may be null.
// Mapping   One thread per edge.
__global__ void find_similar_edges(const double* separations, const double* bottlenecks,
                                      const double* prominences,
                                      const u64* outflows, const int* lighters, const int* heaviers,
                                      i64 n_edges, const double* maxima, const double* masses,
                                      const bool* is_protected, double threshold, bool tests_flow,
                                      double max_outflow, double max_prominence, u64* heights,
                                      u64* best_heights) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges) return;
  const int lighter = lighters[edge], heavier = heaviers[edge];
  bool is_similar = separations[edge] < threshold || (tests_flow && bottlenecks[edge] <= 0);
  is_similar |= tests_flow && outflows[lighter] > max_outflow * masses[lighter];
  is_similar &= prominences[edge] < max_prominence;
  is_similar &= !(is_protected && is_protected[lighter] && is_protected[heavier]);
  heights[edge] = is_similar ? to_ordered_bits(maxima[edge * N_MAXIMA + MINUS_FINE_RADIUS]) : 0;
  if (!is_similar) return;
  update_maximum(best_heights + lighter, heights[edge]);
  update_maximum(best_heights + heavier, heights[edge]);
}
KERNEL(find_similar_edges)

// Contract  choices[cluster], which starts at 0, gets the complement of its first edge that has its
//           best height.
// Mapping   One thread per edge.
__global__ void choose_densest_edges(const int* lighters, const int* heaviers, i64 n_edges,
                              const u64* heights, const u64* best_heights, u64* choices) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges || !heights[edge]) return;
  const int lighter = lighters[edge], heavier = heaviers[edge];
  if (heights[edge] == best_heights[lighter]) update_maximum(choices + lighter, ~(u64)edge);
  if (heights[edge] == best_heights[heavier]) update_maximum(choices + heavier, ~(u64)edge);
}
KERNEL(choose_densest_edges)

// Contract  parents (n_clusters,) gets the heavier end of each cluster's choice, if that end has
//           the same choice or the cluster is light beside it; and otherwise the cluster itself.
// Mapping   One thread per cluster.
__global__ void follow_choices(const u64* choices, i64 n_clusters, const int* heaviers,
                             const double* masses, double hub_ratio, int* parents) {
  const i64 cluster = get_thread_index();
  if (cluster >= n_clusters) return;
  const int target = choices[cluster] ? heaviers[~choices[cluster]] : (int)cluster;
  const bool is_light = masses[cluster] < masses[target] / hub_ratio;
  parents[cluster] = choices[target] == choices[cluster] || is_light ? target : (int)cluster;
}
KERNEL(follow_choices)
