// Lets a host compiler build a kernel file: the threads of a launch become a loop.
// Shared memory, barriers and warp collectives are left undefined, so a kernel that needs its
// threads to cooperate does not compile.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "registry.h"

#define __global__ static inline
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define UNROLL _Pragma("GCC unroll 16")

static thread_local i64 current_thread;
static __forceinline__ i64 get_thread_index() { return current_thread; }

template <class T> inline T min(T a, T b) { return b < a ? b : a; }
template <class T> inline T max(T a, T b) { return a < b ? b : a; }

template <class To, class From>
inline To cast_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
inline float __int_as_float(int bits) { return cast_bits<float>(bits); }
inline int __float_as_int(float value) { return cast_bits<int>(value); }
inline double __longlong_as_double(i64 bits) { return cast_bits<double>(bits); }
inline i64 __double_as_longlong(double value) { return cast_bits<i64>(value); }
inline int __popc(u32 bits) { return __builtin_popcount(bits); }
inline int __popcll(u64 bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(i64 bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(i64 bits) { return bits ? __builtin_clzll(bits) : 64; }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

// Integer atomics only: a float sum would depend on the order of the threads.
template <class T> using Integer = std::enable_if_t<std::is_integral_v<T>, T>;
template <class T> inline T atomicAdd(T* address, Integer<T> value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}
template <class T> inline T atomicOr(T* address, Integer<T> value) {
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}
template <class T> inline T atomicExch(T* address, Integer<T> value) {
  return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}
template <class T> inline T atomicCAS(T* address, Integer<T> expected, Integer<T> value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
template <class T, class Predicate>
inline T replace_if(T* address, T value, Predicate should_replace) {
  T current = __atomic_load_n(address, __ATOMIC_RELAXED);
  while (should_replace(current) &&
         !__atomic_compare_exchange_n(address, &current, value, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED)) {
  }
  return current;
}
template <class T> inline T atomicMin(T* address, Integer<T> value) {
  return replace_if(address, value, [=](T current) { return value < current; });
}
template <class T> inline T atomicMax(T* address, Integer<T> value) {
  return replace_if(address, value, [=](T current) { return value > current; });
}

template <auto Kernel, class = decltype(Kernel)>
struct HostEntry;

template <auto Kernel, class... Parameters>
struct HostEntry<Kernel, void (*)(Parameters...)> {
  static constexpr ParameterCode signature[] = {encode_parameter<Parameters>()..., {0, 0, 0}};

  static void run_threads(i64 first, i64 last, Parameters... arguments) {
    for (i64 thread = first; thread < last; ++thread) {
      current_thread = thread;
      Kernel(arguments...);
    }
  }
  template <size_t... Position>
  static void unpack_arguments(void** arguments, i64 first, i64 last,
                               std::index_sequence<Position...>) {
    run_threads(first, last, *static_cast<Parameters*>(arguments[Position])...);
  }
  static void run(void** arguments, i64 first, i64 last) {
    unpack_arguments(arguments, first, last, std::index_sequence_for<Parameters...>{});
  }
};

#define KERNEL(...)                                                                     \
  static const int JOIN(registered_, __COUNTER__) =                                     \
      register_kernel({#__VA_ARGS__, __FILE__, &HostEntry<&__VA_ARGS__>::signature[0].access, \
                       HostEntry<&__VA_ARGS__>::run});
