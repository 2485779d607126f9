// Counts the work of a tree search.
#include "tree.cuh"

constexpr int CAPACITY = 256;

template <class T>
struct CountingShortlist : Shortlist<T, CAPACITY> {
  int leaf_count = 0;

  __device__ __forceinline__ void append_lanes(u32 mask, const T* squared_distances,
                                               const int* ids) {
    ++leaf_count;
    Shortlist<T, CAPACITY>::append_lanes(mask, squared_distances, ids);
  }
};

// Contract  leaf_counts[q] is the number of leaves that a search for query q's k nearest points
//           scans.
// Mapping   One thread per query.
template <class T>
__global__ void count_scanned_leaves(const T* leaves, const int* ids, const T* boxes,
                                     const int* first_children, const int* lowest_ids, int dim,
                                     int leaf_count, int root, const T* queries, i64 query_count,
                                     int k, int* leaf_counts) {
  const i64 query = get_thread_index();
  if (query >= query_count) return;
  const Tree<T> tree{leaves, boxes, ids, first_children, lowest_ids, dim, leaf_count, root};
  CountingShortlist<T> list;
  tree.search_depth_first(queries + query * dim, k, k + LANES + k / 2, list);
  leaf_counts[query] = list.leaf_count;
}

KERNEL(count_scanned_leaves<float>)
KERNEL(count_scanned_leaves<double>)
