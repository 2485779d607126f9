#pragma once
#include "common.cuh"

// The mean of a list's first k distances, added from the nearest.
template <class T>
__device__ __forceinline__ double compute_mean(const T* distances, int k) {
  double total = 0;
  for (int column = 0; column < k; ++column) total += distances[column];
  return total / k;
}
