// Atomic extrema that many threads apply to one address. Most values do not improve the current
// one, so a plain load avoids their atomics.
#pragma once
#include "common.cuh"

template <class T>
__device__ __forceinline__ void update_maximum(T* maximum, T value) {
  if (value > *(volatile T*)maximum) atomicMax(maximum, value);
}

template <class T>
__device__ __forceinline__ void update_minimum(T* minimum, T value) {
  if (value < *(volatile T*)minimum) atomicMin(minimum, value);
}

// The bits of doubles rise with them from zero up, and fall with them below zero, so integer
// atomics serve.
__device__ __forceinline__ void update_maximum(double* maximum, double value) {
  const i64 bits = __double_as_longlong(value + 0.0);
  if (bits >= 0) update_maximum((i64*)maximum, bits);
  else update_minimum((u64*)maximum, (u64)bits);
}
