#include "primitives/bisection.cuh"

// Contract  Each leaf's cell: the nearest seed that has its label, or seed_count + label if there
//           is none. Seeds are leaves, and `seed_labels` are their labels, in ascending order.
// Mapping   One thread per leaf.
// Cost      At most seed_count distances per leaf.
__global__ void assign_cells(const double* centroids, const int* labels, i64 leaf_count, int dim,
                             const double* seed_centroids, const int* seed_labels, int seed_count,
                             int* cells) {
  const i64 leaf = get_thread_index();
  if (leaf >= leaf_count) return;
  const int label = labels[leaf];
  const int first = find_lower_bound(seed_labels, 0, seed_count, label);
  const int last = find_lower_bound(seed_labels, first, seed_count, label + 1);
  int nearest = seed_count + label;
  double least = infinity<double>();
  for (int seed = first; seed < last; ++seed) {
    double squared_distance = 0;
    for (int column = 0; column < dim; ++column) {
      const double offset = centroids[leaf * dim + column] - seed_centroids[seed * dim + column];
      squared_distance += offset * offset;
    }
    if (squared_distance < least) least = squared_distance, nearest = seed;
  }
  cells[leaf] = nearest;
}
KERNEL(assign_cells)

// Contract  ends (edge_count,) gets `high`, or `low` where the labels of the two differ.
// Mapping   One thread per edge.
// Cost      Two scattered loads per edge.
__global__ void loop_external_edges(const int* low, const int* high, i64 edge_count,
                                    const int* labels, int* ends) {
  const i64 edge = get_thread_index();
  if (edge >= edge_count) return;
  ends[edge] = labels[low[edge]] == labels[high[edge]] ? high[edge] : low[edge];
}
KERNEL(loop_external_edges)
