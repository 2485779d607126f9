// Elementary functions from additions, multiplications and divisions only. Unlike the math
// libraries' functions, they vectorize, and give the same bits on the host and on the GPU.
#pragma once
#include "common.cuh"

// NaN stays NaN.
__device__ __forceinline__ float clamp(float value, float bound) {
  return value > bound ? bound : value < -bound ? -bound : value;
}

// For a positive normal `value`, by the series of 2 artanh((m - 1) / (m + 1)) for its mantissa m.
__device__ __forceinline__ float compute_log(float value) {
  const int bits = __float_as_int(value), exponent = (bits - 0x3f3504f3) >> 23;  // m near 1
  const float mantissa = __int_as_float(bits - exponent * (1 << 23));
  const float s = (mantissa - 1) / (mantissa + 1), square = s * s;
  const float series = 2 + square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7)));
  return exponent * 0.69314718f + s * series;
}

// sign(value) ln(1 + |value|). NaN stays NaN.
__device__ __forceinline__ float compute_signed_log1p(float value) {
  const float magnitude = compute_log(1 + fabsf(value));
  return value > 0 ? magnitude : value < 0 ? -magnitude : value;
}

// For `value` <= 0, by a Taylor series; 0 below -60, so that no product is subnormal.
__device__ __forceinline__ float compute_exp(float value) {
  const float bounded = max(value, -60.f);
  const int exponent = (int)(bounded * 1.44269504f - 0.5f);
  const float r = bounded - exponent * 0.69314718f;
  const float high_terms = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720));
  const float series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * high_terms)));
  return value < -60 ? 0 : series * __int_as_float((exponent + 127) << 23);
}

// For |value| < 2^51. AVX2 has no conversion from double to a 64-bit integer.
__device__ __forceinline__ i64 round_to_integer(double value) {
  return __double_as_longlong(value + 0x1.8p52) - 0x4338000000000000ll;
}
