// Exact nearest neighbors in the tree of tree_build.cu.
#include "lanes.cuh"
#include "tree.cuh"

constexpr int MAX_ATTEMPTS = 6;

// Contract  queries (query_count, dim) are in k-d order; query q fills row output_rows[q] of indices
//           and distances (., k), the latter times `distance_scale`. If own_ids is given, the point with
//           id own_ids[q] is left out. Exact, and ordered by (distance, id).
// Mapping   One thread per `run_length` consecutive queries. Each tries the previous query's
//           radius times `radius_factor` (0 disables this), and falls back to a depth-first search.
// Cost      About log16(n) + k / 2 vector steps, and (k + 10)^2 / 16 comparisons, per query in 2-D.
template <class T, int CAPACITY>
__global__ void search_tree(const T* leaves, const int* ids, const T* boxes,
                            const int* first_children, const int* lowest_ids, int dim,
                            int leaf_count, int root, const T* queries, const int* own_ids,
                            const int* output_rows, i64 query_count, int run_length, int k,
                            T radius_factor, T distance_scale, T* distances, int* indices) {
  const i64 first = get_thread_index() * run_length;
  if (first >= query_count) return;
  const Tree<T> tree{leaves, boxes, ids, first_children, lowest_ids, dim, leaf_count, root};
  const int required_count = k + (own_ids != nullptr), limit = CAPACITY - LANES;
  Shortlist<T, CAPACITY> list;

  for (i64 q = first; q < min(first + run_length, query_count); ++q) {
    const T* query = queries + q * dim;
    T* row_distances = distances + (i64)output_rows[q] * k;
    int* row_indices = indices + (i64)output_rows[q] * k;
    prefetch(row_distances, k);
    prefetch(row_indices, k);

    bool is_duplicate = q > first;
    for (int column = 0; is_duplicate && column < dim; ++column)
      is_duplicate = query[column] == query[column - dim];
    if (!is_duplicate) {
      bool is_found = false;
      T bound =
          q > first ?
              list.sorted_squared_distances[min(required_count, list.size) - 1] * radius_factor : 0;
      for (int attempt = 0; attempt < MAX_ATTEMPTS && bound > 0 && !is_found; ++attempt) {
        if (!tree.gather_candidates(query, min(bound, get_max_bound(T())), required_count, limit, list))
          break;
        is_found = list.size >= required_count;
        bound *= 2 * list.size < required_count ? (2 + attempt) * radius_factor : radius_factor;
      }
      if (!is_found)
        tree.search_depth_first(query, required_count, min(limit,
            required_count + LANES + required_count / 2), list);
      list.sort_candidates();
    }

    int own_rank = own_ids ? 0 : k;
    while (own_rank < k && list.sorted_ids[own_rank] != own_ids[q]) ++own_rank;
    for (int i = 0; i < own_rank; ++i) {
      row_distances[i] = sqrt(list.sorted_squared_distances[i]) * distance_scale;
      row_indices[i] = list.sorted_ids[i];
    }
    for (int i = own_rank; i < k; ++i) {
      row_distances[i] = sqrt(list.sorted_squared_distances[i + 1]) * distance_scale;
      row_indices[i] = list.sorted_ids[i + 1];
    }
  }
}

KERNEL(search_tree<float, 128>)
KERNEL(search_tree<float, 256>)
KERNEL(search_tree<double, 128>)
KERNEL(search_tree<double, 256>)
