// Natural neighbors: reverse neighbors in the kNN graph.
#include "common.cuh"

// Contract  indices is (n, width). Lowers rounds[q] to the first column in which another point
//           lists q.
// Mapping   One thread per list.
// Cost      n * width loads. Few of them go on to an atomic, as most points are reached early.
__global__ void find_first_rounds(const int* __restrict__ indices, i64 n, int width, int* rounds) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  for (int column = 0; column < width; ++column) {
    const int neighbor = indices[point * width + column];
    if (column < rounds[neighbor] && neighbor != point) atomicMin(rounds + neighbor, column);
  }
}
KERNEL(find_first_rounds)

constexpr i64 NO_VALUE = 0x7fffffffffffffff;

// Contract  Each point p sends values[p] to those of its first k neighbors that have a higher rank,
//           and best[q] is lowered to the minimum that q receives.
// Mapping   One thread per list of `indices` (n, width).
// Cost      k loads for each value, and an atomic where it improves on the last.
__global__ void propagate_minimum(const int* __restrict__ indices, i64 n, int width, int k,
                                 const int* __restrict__ ranks, const i64* __restrict__ values,
                                 i64* best) {
  const i64 point = get_thread_index();
  if (point >= n || values[point] == NO_VALUE) return;
  for (int column = 0; column < k; ++column) {
    const int neighbor = indices[point * width + column];
    if ((ranks[neighbor] > ranks[point]) & (values[point] < best[neighbor]))
      atomicMin(best + neighbor, values[point]);
  }
}
KERNEL(propagate_minimum)

// Contract  A point with a class (0 or more) is its own source. Any other gets the first in its
//           list of `indices` (n, width) that has one, or else its parent.
// Mapping   One thread per point.
// Cost      One load for a point with a class, and at most `width` for any other.
__global__ void find_label_sources(const int* __restrict__ classes, const int* __restrict__ indices,
                                   i64 n, int width, const int* __restrict__ parents,
                                   int* __restrict__ sources) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  int source = (int)point;
  for (int column = 0; column < width && classes[source] < 0; ++column)
    source = indices[point * width + column];
  sources[point] = classes[source] < 0 ? parents[point] : source;
}
KERNEL(find_label_sources)
