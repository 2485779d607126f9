#include "common.cuh"

__device__ __forceinline__ int find_ancestor(const int* parents, i64 node, int hops) {
  int ancestor = parents[node];
  for (int hop = 1; hop < hops && parents[ancestor] != ancestor; ++hop) ancestor = parents[ancestor];
  return ancestor;
}

// Pointer jumping, several hops at a time.
// Contract  parents (n,) is a forest whose roots point to themselves. ancestors[i] gets the
//           node `hops` steps above i, or its root if that comes first.
// Mapping   One thread per node. A node that already points to its root costs two loads.
__global__ void jump_pointers(const int* parents, i64 n, int hops, int* ancestors) {
  const i64 node = get_thread_index();
  if (node >= n) return;
  ancestors[node] = find_ancestor(parents, node, hops);
}

KERNEL(jump_pointers)

// Contract  As jump_pointers. is_root (n,) also gets 1 for each root, and else 0.
__global__ void jump_and_mark_roots(const int* parents, i64 n, int hops, int* ancestors,
                                    int* is_root) {
  const i64 node = get_thread_index();
  if (node >= n) return;
  ancestors[node] = find_ancestor(parents, node, hops);
  is_root[node] = parents[node] == node;
}
KERNEL(jump_and_mark_roots)

// Contract  Each node is at most `hops` steps below its root, and root_counts is the inclusive scan
//           of is_root. trees (n,) gets the rank of each node's root, and `roots` those roots.
// Mapping   One thread per node.
__global__ void number_trees(const int* parents, i64 n, int hops, const int* root_counts,
                             int* trees, int* roots) {
  const i64 node = get_thread_index();
  if (node >= n) return;
  const int root = find_ancestor(parents, node, hops);
  trees[node] = root_counts[root] - 1;
  if (root == node) roots[trees[node]] = root;
}
KERNEL(number_trees)
