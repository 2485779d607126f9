// Traversals of the tree built by tree_build.cu.
// Leaves are numbered 0..leaf_count-1, and the nodes follow, level by level, up to the root.
#pragma once
#include "lanes.cuh"
#include "shortlist.cuh"

// The stack size: 2^31 points need 7 node levels, and each leaves at most 15 entries on the stack.
constexpr int MAX_PENDING = 8 * LANES;
// The maximum number of boxes within an estimated radius. Skewed data has many thin boxes.
constexpr int MAX_QUEUED = 24 * LANES;

// Above every squared distance, which the caller's scaling keeps finite, and below the padding.
__device__ __forceinline__ float get_max_bound(float) { return 3e38f; }
__device__ __forceinline__ double get_max_bound(double) { return 1e308; }

template <class T>
struct Tree {
  const T *leaves, *boxes;
  const int *ids, *first_children, *lowest_ids;
  int dim, leaf_count, root;

  __device__ __forceinline__ void measure_leaf(int leaf, const T* query,
                                               T* squared_distances) const {
    const T* values = leaves + (i64)leaf * dim * LANES;
    EACH_LANE(lane) squared_distances[lane] = 0;
    for (int column = 0; column < dim; ++column, values += LANES) {
      const T coordinate = query[column];
      EACH_LANE(lane)
        squared_distances[lane] += (values[lane] - coordinate) * (values[lane] - coordinate);
    }
  }

  template <class List>
  __device__ __forceinline__ void scan_leaf(int leaf, const T* query, T bound, List& list) const {
    alignas(64) T squared_distances[LANES];
    measure_leaf(leaf, query, squared_distances);
    list.append_lanes(mask_lanes_le(squared_distances, bound), squared_distances,
        ids + (i64)leaf * LANES);
  }

  // The squared distance to each child's box. Rounding is monotone, so it is never above the
  // computed distance to a point inside.
  __device__ __forceinline__ void open_node(int node, const T* query, T* box_distances,
                                            int* children) const {
    const T* lows = boxes + (i64)(node - leaf_count) * 2 * dim * LANES;
    const int first_child = first_children[node - leaf_count];
    EACH_LANE(lane) box_distances[lane] = 0, children[lane] = first_child + lane;
    for (int column = 0; column < dim; ++column, lows += LANES) {
      const T coordinate = query[column];
      EACH_LANE(lane) {
        const T offset = min(max(coordinate, lows[lane]), lows[dim * LANES + lane]) - coordinate;
        box_distances[lane] += offset * offset;
      }
    }
  }

  // Collects the points within `bound`, breadth first. If there are more than `limit`, retains at
  // least the nearest k. Returns false if more than MAX_QUEUED boxes are within `bound`.
  template <class List>
  __device__ __forceinline__ bool gather_candidates(const T* query, T bound, int k, int limit,
                                                    List& list) const {
    int pending[MAX_QUEUED + LANES], next = 0, pending_count = 1;
    pending[0] = root;
    list.size = 0;
    for (; next < pending_count && pending[next] >= leaf_count; ++next) {
      if (pending_count > MAX_QUEUED) return false;
      alignas(64) T box_distances[LANES];
      alignas(64) int children[LANES];
      open_node(pending[next], query, box_distances, children);
      const u32 mask = mask_lanes_le(box_distances, bound);
      pack_lanes(mask, children, pending + pending_count);
      pending_count += __popc(mask);
    }
    for (; next < pending_count; ++next) {
      if (list.size > limit) {
        list.retain_nearest(k);
        bound = list.squared_distances[k - 1];
      }
      scan_leaf(pending[next], query, bound, list);
    }
    return true;
  }

  // Collects a superset of the k nearest points: nearest box first, with a decreasing bound.
  template <class List>
  __device__ __forceinline__ void search_depth_first(const T* query, int k, int limit,
                                                     List& list) const {
    T pending_distances[MAX_PENDING + LANES], bound = get_max_bound(T());
    int pending[MAX_PENDING + LANES], pending_count = 1, bound_id = MAX_INT;
    pending[0] = root, pending_distances[0] = 0;
    list.size = 0;
    while (pending_count > 0) {
      const int node = pending[--pending_count];
      const T box_distance = pending_distances[pending_count];
      // Comparing ids avoids scanning all duplicates of a point.
      if (box_distance > bound || (box_distance == bound && lowest_ids[node] > bound_id)) continue;
      if (node < leaf_count) {
        scan_leaf(node, query, bound, list);
        if (list.size <= limit) continue;
        list.retain_nearest(k);
        bound = list.squared_distances[k - 1], bound_id = list.ids[k - 1];
        continue;
      }
      alignas(64) T box_distances[LANES];
      alignas(64) int children[LANES];
      open_node(node, query, box_distances, children);
      const u32 mask = mask_lanes_le(box_distances, bound);
      // Once there is a bound, sorting the leaves saves less than it costs.
      if (children[0] < leaf_count && bound_id != MAX_INT && bound > 0) {
        pack_lanes(mask, children, pending + pending_count);
        pack_lanes(mask, box_distances, pending_distances + pending_count);
      } else {
        push_nearest_last(mask, box_distances, children, pending_distances + pending_count,
            pending + pending_count);
      }
      pending_count += __popc(mask);
    }
  }

  static __device__ __forceinline__ void push_nearest_last(u32 mask, const T* box_distances,
                                                           const int* children, T* pushed_distances,
                                                           int* pushed) {
    int keys[LANES], ranks[LANES] = {};
    EACH_LANE(lane)
      keys[lane] = mask >> lane & 1 ? (get_coarse_key(box_distances[lane]) & -LANES) | lane : -1 - lane;
    for (int other = 0; other < LANES; ++other) {
      const int key = keys[other];
      EACH_LANE(lane) ranks[lane] += key > keys[lane];
    }
    UNROLL for (int lane = 0; lane < LANES; ++lane) {
      pushed_distances[ranks[lane]] = box_distances[lane];
      pushed[ranks[lane]] = children[lane];
    }
  }
};
