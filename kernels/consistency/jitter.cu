#include "consistency/hashing.cuh"

// Contract  Adds uniform jitter to `points` (point_count, dim). The rows of `table` (3, dim) are
//           each column's width, its atom, and the width for entries that equal the atom. The
//           jitter is a function of the point's id and the column; null `ids` are the indices.
// Mapping   One thread per entry.
// Cost      One read and one write per entry.
template <class T>
__global__ void add_jitter(const T* points, const int* ids, i64 point_count, int dim,
                           const double* table, T* jittered) {
  const i64 entry = get_thread_index();
  if (entry >= point_count * dim) return;
  const i64 point = entry / dim, column = entry % dim;
  const double value = points[entry];
  const double width = table[value == table[dim + column] ? 2 * dim + column : column];
  const u64 hash = mix_bits((u64)(ids ? ids[point] : point) * dim + column + 1);
  // With 16 bits the sum is exact for values of few bits, so a shift of X changes no distance.
  jittered[entry] = (T)(value + width * ((double)(hash >> 48) / 65536 - 0.5));
}
KERNEL(add_jitter<float>)
KERNEL(add_jitter<double>)
