// SIMD operations on sixteen values. On the GPU the lanes are one thread's registers; on the host
// they are vector lanes. A .cu file that includes this header itself is also built for AVX2 and
// AVX-512, and the widest build that the CPU can run is used.
#pragma once
#include "common.cuh"

constexpr int LANES = 16;

#if ON_GPU
#define EACH_OF(width, lane) _Pragma("unroll") for (int lane = 0; lane < width; ++lane)
#else
#define EACH_OF(width, lane) _Pragma("omp simd") for (int lane = 0; lane < width; ++lane)
#endif
#define EACH_LANE(lane) EACH_OF(LANES, lane)

// One bit for each lane whose value is at most `bound`.
template <class T>
__device__ __forceinline__ u32 mask_lanes_le(const T* values, T bound) {
  u32 mask = 0;
  UNROLL for (int lane = 0; lane < LANES; ++lane) mask |= (u32)(values[lane] <= bound) << lane;
  return mask;
}

// Copies the lanes in `mask` to the front of `out`, which must have capacity for sixteen values.
template <class T>
__device__ __forceinline__ void pack_lanes(u32 mask, const T* values, T* out) {
  UNROLL for (int lane = 0; lane < LANES; ++lane) {
    if (!ON_GPU || mask >> lane & 1) *out = values[lane];
    out += mask >> lane & 1;
  }
}

#if !ON_GPU && defined(__AVX2__)
#include "host/x86_lanes.h"
#endif
