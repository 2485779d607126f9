// The overlap graph of high-dimensional data. An entry that names its own point is padding.
#include "primitives/accumulate_edges.cuh"

constexpr int LIST_SIZE = 16;

// Contract  Writes each point's first LIST_SIZE neighbors that are not noise (null: none is). A
//           noise point keeps one. A point with none keeps its nearest neighbor.
// Mapping   One thread per point.
__global__ void remove_noise_entries(const int* indices, i64 point_count, int stride, const bool* is_noise, int* lists) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  int* list = lists + point * LIST_SIZE;
  const int limit = is_noise && is_noise[point] ? 1 : LIST_SIZE;
  int size = 0;
  for (int rank = 0; rank < stride && size < limit; ++rank) {
    const int neighbor = indices[point * stride + rank];
    if (!is_noise || !is_noise[neighbor]) list[size++] = neighbor;
  }
  if (size == 0) list[size++] = indices[point * stride];
  while (size < LIST_SIZE) list[size++] = point;
}

// Contract  Weights each entry by the squared number of points that both its ends are or list.
//           Adds it to both ends' volumes, and raises their picks to (the relation's weight in both
//           directions, the complement of the other end).
// Mapping   One thread per point.
// Cost      LIST_SIZE^3 comparisons a point.
__global__ void count_shared_neighbors(const int* lists, i64 point_count, int* weights, int* volumes, u64* picks) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  int own[LIST_SIZE], volume = 0;
  u64 pick = 0;
  UNROLL for (int i = 0; i < LIST_SIZE; ++i) {
    const int neighbor = lists[point * LIST_SIZE + i];
    own[i] = neighbor == point ? -1 : neighbor;
    prefetch(lists + (i64)neighbor * LIST_SIZE, LIST_SIZE);
  }
  for (int rank = 0; rank < LIST_SIZE; ++rank) {
    const int neighbor = lists[point * LIST_SIZE + rank];
    weights[point * LIST_SIZE + rank] = 0;
    if (neighbor == point) continue;
    int matches[LIST_SIZE] = {}, is_mutual = 0;
    for (int j = 0; j < LIST_SIZE; ++j) {
      const int theirs = lists[(i64)neighbor * LIST_SIZE + j];
      is_mutual |= theirs == point;
      for (int i = 0; i < LIST_SIZE; ++i) matches[i] |= own[i] == theirs;
    }
    int shared_count = is_mutual;
    for (int i = 0; i < LIST_SIZE; ++i) shared_count += matches[i] | (own[i] == neighbor);
    const int weight = weights[point * LIST_SIZE + rank] = shared_count * shared_count;
    const u64 key = (u64)(weight << is_mutual) << 32;
    volume += weight, pick = max(pick, key | ~(u32)neighbor);
    atomicAdd(volumes + neighbor, weight);
    atomicMax(picks + neighbor, key | ~(u32)point);
  }
  atomicAdd(volumes + point, volume);
  atomicMax(picks + point, pick);
}

// Contract  Each point's parent is its pick. Of two that pick each other, the lower is a root.
// Mapping   One thread per point.
__global__ void link_to_cores(const u64* picks, i64 point_count, int* parents) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  const int pick = ~(u32)picks[point];
  parents[point] = point < pick && ~(u32)picks[pick] == point ? point : pick;
}

// Contract  As accumulate_edges. Sums each relation's weight times `unit`, and that times log_radius.
__global__ void accumulate_shared_neighbors(EDGE_PARAMETERS, const int* weights, double unit, double log_radius) {
  accumulate_edges<2, 0>(EDGE_ARGUMENTS, weights, [=](int, int, i64 entry, double* values) {
    values[0] = weights[entry] * unit;
    values[1] = values[0] * log_radius;
  });
}

KERNEL(remove_noise_entries)
KERNEL(count_shared_neighbors)
KERNEL(link_to_cores)
KERNEL(accumulate_shared_neighbors)
