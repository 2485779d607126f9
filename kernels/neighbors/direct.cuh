// The distances that define the order of neighbors: direct differences, summed in column order.
#pragma once
#include "shortlist.cuh"

// Appends `count` points to `list`, which must have the capacity. BATCH_SIZE sums are interleaved,
// because each is a chain of dependent additions.
template <class Sum, int CAPACITY, class T>
__device__ __forceinline__ void append_distances(Shortlist<Sum, CAPACITY>& list, const T* query,
                                                 const T* points, int dim, const int* point_indices,
                                                 int count, const int* ids) {
  constexpr int BATCH_SIZE = 6;
  for (int first = 0; first < count; first += BATCH_SIZE) {
    const T* rows[BATCH_SIZE];
    Sum sums[BATCH_SIZE] = {};
    UNROLL for (int i = 0; i < BATCH_SIZE; ++i)
      rows[i] = points + (i64)point_indices[min(first + i, count - 1)] * dim;
    for (int column = 0; column < dim; ++column) {
      const Sum coordinate = query[column];
      UNROLL for (int i = 0; i < BATCH_SIZE; ++i)
        sums[i] += (rows[i][column] - coordinate) * (rows[i][column] - coordinate);
    }
    UNROLL for (int i = 0; i < BATCH_SIZE; ++i) {
      if (first + i >= count) break;
      list.squared_distances[list.size] = sums[i];
      list.ids[list.size++] = ids ? ids[point_indices[first + i]] : point_indices[first + i];
    }
  }
}
