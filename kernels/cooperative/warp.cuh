// Shared by the cooperative kernels, which need sm_80 and have no host build.
#pragma once
#include "common.cuh"

constexpr int WARP_SIZE = 32;
constexpr u32 FULL_MASK = 0xffffffffu;

template <class T>
__device__ __forceinline__ T reduce_min(T value) {
  for (int stride = WARP_SIZE / 2; stride; stride /= 2) value = min(value, __shfl_xor_sync(FULL_MASK, value, stride));
  return value;
}

template <class T>
__device__ __forceinline__ T reduce_max(T value) { return -reduce_min(-value); }

template <class T>
__device__ __forceinline__ T reduce_sum(T value) {
  for (int stride = WARP_SIZE / 2; stride; stride /= 2) value += __shfl_xor_sync(FULL_MASK, value, stride);
  return value;
}
