// Initializes a merge forest, and converts it to a SciPy linkage.
#include "natural/dendrogram.cuh"

// Contract  Node i < n_leaves is a copy of node sources[i] (null: i) of the source table (N_ROWS,
//           source_width) and centers. The other nodes are zero, and every node is a root.
// Mapping   One thread per node.
__global__ void initialize_forest(const double* source_table, i64 source_width,
                                  const double* source_centers, const int* sources, i64 n_leaves,
                                  i64 capacity, int dim, double* table, double* centers,
                                  int* children, int* parents) {
  const i64 node = get_thread_index();
  if (node >= capacity) return;
  const bool is_leaf = node < n_leaves;
  const i64 source = is_leaf && sources ? sources[node] : node;
  for (int row = 0; row < N_ROWS; ++row)
    table[row * capacity + node] = is_leaf ? source_table[row * source_width + source] : 0.0;
  for (int axis = 0; axis < dim; ++axis)
    centers[node * dim + axis] = is_leaf ? source_centers[source * dim + axis] : 0.0;
  children[2 * node] = children[2 * node + 1] = 0;
  parents[node] = (int)node;
}
KERNEL(initialize_forest)

// Contract  Merge m, which is node n_leaves + m, is written to row ranks[m] of linkage (., 4).
// Mapping   One thread per merge.
__global__ void write_linkage(const double* table, i64 capacity, const int* children, i64 n_leaves,
                              const int* ranks, double* linkage) {
  const i64 merge = get_thread_index(), node = n_leaves + merge;
  if (node >= capacity) return;
  double* row = linkage + 4 * (i64)ranks[merge];
  for (int side = 0; side < 2; ++side) {
    const i64 child = children[2 * node + side];
    row[side] = (double)(child < n_leaves ? child : n_leaves + ranks[child - n_leaves]);
  }
  row[2] = exp(table[HEIGHT * capacity + node] / 2);
  row[3] = table[N_LEAVES * capacity + node];
}
KERNEL(write_linkage)
