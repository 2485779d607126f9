// Definitions shared by all kernel files. NVRTC, nvcc and a host C++17 compiler all build it.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)

// KERNEL(name<types>) lists one instantiation. The host build registers it with its signature,
// and the launcher takes both from there for the GPU too.
#if defined(__CUDACC__)
#define ON_GPU 1
#define UNROLL _Pragma("unroll")
#if defined(__CUDACC_RTC__)
#define KERNEL(...)
#else
#define KERNEL(...) static void* JOIN(instance_, __COUNTER__) __attribute__((used)) = (void*)&__VA_ARGS__;
#endif
__device__ __forceinline__ i64 get_thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
#else
#define ON_GPU 0
#include "host/cuda_on_host.h"
#endif

constexpr int MAX_INT = 0x7fffffff;

template <class T>
__device__ __forceinline__ T infinity() {
  return (T)__int_as_float(0x7f800000);
}

// Bits that compare as unsigned integers the way the values do. Both zeros get the same bits.
__device__ __forceinline__ u32 to_ordered_bits(float value) {
  const u32 bits = (u32)__float_as_int(value + 0.0f);
  return bits ^ ((u32)((int)bits >> 31) | 0x80000000u);
}
__device__ __forceinline__ u64 to_ordered_bits(double value) {
  const u64 bits = (u64)__double_as_longlong(value + 0.0);
  return bits ^ ((u64)((i64)bits >> 63) | 0x8000000000000000ull);
}

// Hides the host's cache misses on unpredictable addresses. A no-op on the GPU.
template <class T>
__device__ __forceinline__ void prefetch(const T* values, int n = 1) {
#if !ON_GPU
  for (int i = 0; i < n - 1; i += 64 / sizeof(T)) __builtin_prefetch(values + i);
  __builtin_prefetch(values + n - 1);
#endif
}
