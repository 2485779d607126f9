#include "lanes.cuh"
#include "neighbors/tree.cuh"

// Each point's nearest point with a lower id, in the tree of kernels/neighbors/tree_build.cu.
// Contract  The tree's ids are 0..n-1, and queries (n, dim) are its points in its order. Entry
//           ids[q] of nearest (n,) gets the id found (the lowest on ties), and of `squared` its
//           squared distance. Id 0 gets itself and infinity.
// Mapping   One thread per point, nearest box first. A box with no lower id is never opened, so an
//           isolated peak costs no more than any other point.
template <class T>
__global__ void find_nearest_lower_id(const T* leaves, const int* ids, const T* boxes,
                                 const int* first_children, const int* lowest_ids, int dim,
                                 int n_leaves, int root, const T* queries, i64 n, int* nearest,
                                 T* squared) {
  const i64 q = get_thread_index();
  if (q >= n) return;
  const Tree<T> tree{leaves, boxes, ids, first_children, lowest_ids, dim, n_leaves, root};
  const T* query = queries + q * dim;
  const int own = ids[q];
  T pending_distances[MAX_PENDING + LANES], best = infinity<T>();
  int pending[MAX_PENDING + LANES], n_pending = 1, best_id = own;
  pending[0] = root, pending_distances[0] = 0;
  while (n_pending > 0) {
    const int node = pending[--n_pending];
    const T bound = min(best, get_max_bound(T()));
    if (pending_distances[n_pending] > bound) continue;
    alignas(64) T distances[LANES];
    if (node >= n_leaves) {
      alignas(64) int children[LANES];
      tree.open_node(node, query, distances, children);
      u32 mask = mask_lanes_le(distances, bound);
      for (u32 left = mask; left; left &= left - 1)
        if (lowest_ids[children[0] + __ffs(left) - 1] >= own) mask ^= left & -left;
      tree.push_nearest_last(mask, distances, children, pending_distances + n_pending, pending +
          n_pending);
      n_pending += __popc(mask);
      continue;
    }
    tree.measure_leaf(node, query, distances);
    for (u32 left = mask_lanes_le(distances, bound); left; left &= left - 1) {
      const int lane = __ffs(left) - 1, id = ids[(i64)node * LANES + lane];
      if (id < own && (distances[lane] < best || (distances[lane] == best && id < best_id)))
        best = distances[lane], best_id = id;
    }
  }
  nearest[own] = best_id;
  squared[own] = best;
}

KERNEL(find_nearest_lower_id<double>)
