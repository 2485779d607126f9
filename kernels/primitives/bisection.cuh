#pragma once
#include "common.cuh"

// The first index in first..last-1 at which the sorted `values` are at least `target`, or `last`.
template <class T>
__device__ __forceinline__ i64 find_lower_bound(const T* values, i64 first, i64 last, T target) {
  while (first < last) {
    const i64 middle = (first + last) / 2;
    if (values[middle] < target) first = middle + 1;
    else last = middle;
  }
  return first;
}
