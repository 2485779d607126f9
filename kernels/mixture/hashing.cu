#include "common.cuh"

// A 63-bit hash of each row's values in `columns`. Equal values hash alike in either type, as do
// both zeros and all NaNs.
// Mapping   One thread per row.
// Cost      One multiplication per value.
template <class T>
__global__ void hash_values(const T* __restrict__ X, i64 row_count, int column_count,
                            const int* __restrict__ columns, int hashed_count,
                            i64* __restrict__ hashes) {
  const i64 row = get_thread_index();
  if (row >= row_count) return;
  u64 hash = 0;
  for (int index = 0; index < hashed_count; ++index) {
    const double value = X[row * column_count + columns[index]];
    const u64 bits = value == value ? (u64)__double_as_longlong(value + 0.0) : ~0ull;
    hash = (hash + (bits ^ (bits >> 32)) + 1) * 0x9E3779B97F4A7C15ull;
    hash ^= hash >> 29;
  }
  hashes[row] = (i64)(hash * 0xBF58476D1CE4E5B9ull >> 1);
}
KERNEL(hash_values<float>)
KERNEL(hash_values<double>)
