// The two operations of lanes.cuh that no compiler vectorizes by itself.
#pragma once
#include <immintrin.h>

#if defined(__AVX512F__)

__forceinline__ u32 mask_lanes_le(const float* values, float bound) {
  return _mm512_cmp_ps_mask(_mm512_loadu_ps(values), _mm512_set1_ps(bound), _CMP_LE_OQ);
}
__forceinline__ u32 mask_lanes_le(const double* values, double bound) {
  const __m512d bounds = _mm512_set1_pd(bound);
  return _mm512_cmp_pd_mask(_mm512_loadu_pd(values), bounds, _CMP_LE_OQ) |
         _mm512_cmp_pd_mask(_mm512_loadu_pd(values + 8), bounds, _CMP_LE_OQ) << 8;
}
// Compressing in a register and then storing avoids the slow compress-to-memory of AMD CPUs.
__forceinline__ void pack_words(u32 mask, const void* words, void* out) {
  _mm512_storeu_si512(out, _mm512_maskz_compress_epi32(mask, _mm512_loadu_si512(words)));
}

#else

__forceinline__ u32 mask_lanes_le(const float* values, float bound) {
  u32 mask = 0;
  UNROLL for (int lane = 0; lane < LANES; lane += 8)
    mask |= _mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(values + lane), _mm256_set1_ps(bound),
                                             _CMP_LE_OQ)) << lane;
  return mask;
}
__forceinline__ u32 mask_lanes_le(const double* values, double bound) {
  u32 mask = 0;
  UNROLL for (int lane = 0; lane < LANES; lane += 4)
    mask |= _mm256_movemask_pd(_mm256_cmp_pd(_mm256_loadu_pd(values + lane), _mm256_set1_pd(bound),
                                             _CMP_LE_OQ)) << lane;
  return mask;
}

// For each mask of eight lanes, the positions of its set bits, a byte each.
struct SetBitPositions {
  u64 of[256] = {};
  constexpr SetBitPositions() {
    for (int mask = 0; mask < 256; ++mask)
      for (int lane = 7; lane >= 0; --lane)
        if (mask >> lane & 1) of[mask] = of[mask] << 8 | lane;
  }
};
constexpr SetBitPositions SET_BIT_POSITIONS;

__forceinline__ void pack_words(u32 mask, const void* words, void* out) {
  UNROLL for (int half = 0; half < 2; ++half) {
    const u32 bits = mask >> 8 * half & 255;
    const __m256i from = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(SET_BIT_POSITIONS.of[bits]));
    const __m256i source_words = _mm256_loadu_si256((const __m256i*)words + half);
    _mm256_storeu_si256((__m256i*)out, _mm256_permutevar8x32_epi32(source_words, from));
    out = (int*)out + __popc(bits);
  }
}

#endif

__forceinline__ void pack_lanes(u32 mask, const int* values, int* out) {
  pack_words(mask, values, out);
}
__forceinline__ void pack_lanes(u32 mask, const float* values, float* out) {
  pack_words(mask, values, out);
}
__forceinline__ void pack_lanes(u32 mask, const double* values, double* out) {
  // A double is two words, so each bit of the mask is doubled.
  const u32 word_mask = _pdep_u32(mask, 0x55555555) * 3;
  pack_words(word_mask & 0xffff, values, out);
  pack_words(word_mask >> 16, values + 8, out + __popc(mask & 255));
}
