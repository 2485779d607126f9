#pragma once
#include "common.cuh"

constexpr u64 HASH_MULTIPLIER = 0x9E3779B97F4A7C15ull;

// As mix_bits in gpuclust/graph/consistency/sample.py.
__device__ __forceinline__ u64 mix_bits(u64 word) {
  word = (word ^ (word >> 32)) * HASH_MULTIPLIER;
  word = (word ^ (word >> 32)) * HASH_MULTIPLIER;
  return word ^ (word >> 32);
}
