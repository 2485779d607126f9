// One query's candidate neighbors: appended in any order, then sorted by (distance, id).
#pragma once
#include "lanes.cuh"

// A monotonic 32-bit key of a non-negative value.
__device__ __forceinline__ int get_coarse_key(float value) { return __float_as_int(value); }
__device__ __forceinline__ int get_coarse_key(double value) {
  return (int)(__double_as_longlong(value) >> 32);
}

// Uses rank sort: quadratic, but branch-free and fully vectorized, so it is faster than a heap up to
// a few hundred candidates.
template <class T, int CAPACITY>
struct Shortlist {
  alignas(64) T squared_distances[CAPACITY + LANES];
  alignas(64) int ids[CAPACITY + LANES];
  alignas(64) T sorted_squared_distances[CAPACITY];
  alignas(64) int sorted_ids[CAPACITY];
  int size = 0;
  bool expect_ties = false;

  // Needs size <= CAPACITY - LANES.
  __device__ __forceinline__ void append_lanes(u32 mask, const T* new_distances,
                                               const int* new_ids) {
    pack_lanes(mask, new_distances, squared_distances + size);
    pack_lanes(mask, new_ids, ids + size);
    size += __popc(mask);
  }

  // Fills sorted_squared_distances and sorted_ids.
  __device__ __forceinline__ void sort_candidates() {
    alignas(64) int ranks[CAPACITY];
    EACH_LANE(lane) squared_distances[size + lane] = infinity<T>(), ids[size + lane] = MAX_INT;
    const bool has_ties = expect_ties || !rank_by_distance(ranks);
    if (has_ties) rank_with_ties(ranks);
    for (int i = 0; i < size; ++i) {
      sorted_squared_distances[ranks[i]] = squared_distances[i];
      sorted_ids[ranks[i]] = ids[i];
    }
    // On a lattice, ties for one query predict ties for the next.
    int tie_count = 0;
    for (int i = 1; i < (has_ties ? size : 0); ++i)
      tie_count += sorted_squared_distances[i] == sorted_squared_distances[i - 1];
    expect_ties = tie_count > 1;
  }

  // Drops all but the nearest `count`, which must be at most `size`.
  __device__ __forceinline__ void retain_nearest(int count) {
    sort_candidates();
    size = count;
    for (int i = 0; i < size; ++i)
      squared_distances[i] = sorted_squared_distances[i], ids[i] = sorted_ids[i];
  }

 private:
  // False if two candidates have the same rank.
  __device__ __forceinline__ bool rank_by_distance(int* ranks) const {
    alignas(64) int keys[CAPACITY + LANES];
    for (int first = 0; first < size; first += LANES)
      EACH_LANE(lane) keys[first + lane] = get_coarse_key(squared_distances[first + lane]);
    int total = 0;
    for (int first = 0; first < size; first += LANES) {
      // Four comparisons per iteration, in two accumulators, shorten the dependency chain.
      int even[LANES] = {}, odd[LANES] = {};
      for (int other = 0; other < size; other += 4) {
        const int a = keys[other], b = keys[other + 1], c = keys[other + 2], d = keys[other + 3];
        EACH_LANE(lane) {
          const int key = keys[first + lane];
          even[lane] += (int)(((u32)(a - key) >> 31) + ((u32)(b - key) >> 31));
          odd[lane] += (int)(((u32)(c - key) >> 31) + ((u32)(d - key) >> 31));
        }
      }
      EACH_LANE(lane) ranks[first + lane] = even[lane] + odd[lane];
    }
    for (int i = 0; i < size; ++i) total += ranks[i];
    return total == size * (size - 1) / 2;
  }

  __device__ __forceinline__ void rank_with_ties(int* ranks) const {
    for (int first = 0; first < size; first += LANES) {
      int predecessor_counts[LANES] = {};
      for (int other = 0; other < size; ++other) {
        const T squared_distance = squared_distances[other];
        const int id = ids[other];
        EACH_LANE(lane) {
          const T lane_distance = squared_distances[first + lane];
          predecessor_counts[lane] +=
              (squared_distance < lane_distance) | ((squared_distance == lane_distance) & (id < ids[first + lane]));
        }
      }
      EACH_LANE(lane) ranks[first + lane] = predecessor_counts[lane];
    }
  }
};
