// The choice among the prunings of a merge forest. gpuclust/natural/pruning.py has the constants.
#include "natural/dendrogram.cuh"

// Contract  Writes each node's score and the score that its children must exceed, both times its
//           volume. The root of a forest of one tree gets the threshold for connected data.
// Mapping   One thread per node.
__global__ void score_nodes(const double* table, i64 capacity, const int* parents, i64 n_nodes,
                            double sampling_penalty, double null_score, double excess_fraction,
                            double max_excess, double root_threshold, double root_margin,
                            double* values,
                            double* thresholds) {
  const i64 node = get_thread_index();
  if (node >= n_nodes) return;
  const double volume = table[VOLUME * capacity + node];
  const double separation =
      parents[node] == node ? infinity<double>() : table[HEIGHT * capacity + parents[node]];
  const double score =
      separation - compute_compactness(table, capacity, node) - sampling_penalty / sqrt(volume);
  double threshold = min(score, null_score + min(excess_fraction * (score - null_score), max_excess));
  if (node == capacity - 1) threshold = root_threshold + root_margin / sqrt(volume);
  values[node] = volume * score;
  thresholds[node] = volume * threshold;
}
KERNEL(score_nodes)

// Contract  From the leaves up: a node stays unsplit if its children's values add up to at most
//           thresholds[node]; if not, that sum replaces its own value. is_split and `arrivals`
//           start at zero.
// Mapping   One thread per leaf ascends the tree. The first to reach a node stops there, so the
//           second finds both children done, and the result does not depend on their order.
// Cost      One atomic a node; the longest path is the tree's depth.
__global__ void select_splits(const int* __restrict__ parents, const int* __restrict__ children,
                             i64 n_leaves, const double* __restrict__ thresholds, double* values,
                             int* arrivals, bool* __restrict__ is_split) {
  i64 node = get_thread_index();
  if (node >= n_leaves) return;
  volatile double* shared_values = values;
  while (parents[node] != node) {
    node = parents[node];
    __threadfence();
    if (atomicAdd(arrivals + node, 1) == 0) return;
    __threadfence();
    const double child_sum = shared_values[children[2 * node]] + shared_values[children[2 * node + 1]];
    if (child_sum > thresholds[node]) {
      shared_values[node] = child_sum;
      is_split[node] = true;
    }
  }
}
KERNEL(select_splits)

// Pointer jumping that carries a conjunction.
// Contract  next_ancestors gets the node `hops` steps up `ancestors`, or the root. next_is_split
//           gets whether the node and all that were passed, the last included, are split.
// Mapping   One thread per node. It stops at the first node that is not split.
__global__ void propagate_splits(const int* ancestors, const bool* is_split, i64 n_nodes, int hops,
                                 int* next_ancestors, bool* next_is_split) {
  const i64 node = get_thread_index();
  if (node >= n_nodes) return;
  int ancestor = (int)node;
  for (int hop = 0; hop < hops && is_split[ancestor] && ancestors[ancestor] != ancestor; ++hop)
    ancestor = ancestors[ancestor];
  next_ancestors[node] = ancestor;
  next_is_split[node] = is_split[ancestor];
}
KERNEL(propagate_splits)

// Contract  cut_parents gets the forest in which the children of split nodes are roots. Split nodes
//           hold no leaf any more, and are attached to leaf 0 so that they are not roots.
// Mapping   One thread per node.
__global__ void cut_forest(const int* parents, const bool* is_split, i64 n_nodes, int* cut_parents) {
  const i64 node = get_thread_index();
  if (node >= n_nodes) return;
  cut_parents[node] = is_split[node] ? 0 : is_split[parents[node]] ? (int)node : parents[node];
}
KERNEL(cut_forest)

// Contract  admitted (n_edges,) gets the distance of each edge whose score is at most min_score,
//           or whose smaller end is a tail, and infinity for the others. sums is (n_edges, 2).
// Mapping   One thread per edge.
__global__ void filter_weak_edges(const double* table, i64 capacity, const int* low, const int* high,
                                 const double* sums, const double* distances, i64 n_edges,
                                 bool is_curve, double length_penalty, double sampling_penalty,
                                 double ratio_penalty, double tail_ratio, double tail_dip,
                                 double min_score, double* filtered) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges) return;
  const int a = low[edge], b = high[edge];
  const double *volumes = table + VOLUME * capacity, *log_radii = table + LOG_RADIUS * capacity;
  const double small = min(volumes[a], volumes[b]), large = max(volumes[a], volumes[b]);
  double score = distances[edge] - (compute_compactness(table, capacity, a) +
                                    compute_compactness(table, capacity, b)) / 2;
  const double border = sums[2 * edge + 1] / sums[2 * edge];
  if (tail_ratio * small < large && border - log_radii[volumes[a] == small ? a : b] < tail_dip)
    score = -infinity<double>();
  if (is_curve)
    score += 2 * (border - max(log_radii[a], log_radii[b])) - length_penalty * log(small + large);
  const double penalty = sampling_penalty / sqrt(small) + ratio_penalty * log(large / small);
  filtered[edge] = score - penalty <= min_score ? distances[edge] : infinity<double>();
}
KERNEL(filter_weak_edges)
