// Prepares rows for a tile of the high-dimensional search. Lengths are multiplied by `scale`, which brings
// them into float32's range whatever the type of the rows.
#include "lanes.cuh"

// The squared length of (row - center) * scale. The offsets go to `offsets` if STORE is set.
template <bool STORE, class T>
__device__ __forceinline__ double center_row(const T* row, const T* center, int dim, T scale,
                                             float* offsets) {
  double sums[LANES] = {}, total = 0;
  int column = 0;
  for (; column + LANES <= dim; column += LANES) {
    EACH_LANE(lane) {
      const float offset = (float)((row[column + lane] - center[column + lane]) * scale);
      if (STORE) offsets[column + lane] = offset;
      sums[lane] += (double)offset * offset;
    }
  }
  for (; column < dim; ++column) {
    const float offset = (float)((row[column] - center[column]) * scale);
    if (STORE) offsets[column] = offset;
    total += (double)offset * offset;
  }
  UNROLL for (int lane = 0; lane < LANES; ++lane) total += sums[lane];
  return total;
}

// Contract  offsets (row_count, dim) gets the selected rows minus `center`, and norms their squared
//           lengths.
// Mapping   One thread per selected row.
template <class T>
__global__ void center_rows(const T* rows, int dim, const int* row_indices, i64 row_count,
                            const T* center, T scale, float* offsets, float* norms) {
  const i64 i = get_thread_index();
  if (i >= row_count) return;
  norms[i] =
      (float)center_row<true>(rows + (i64)row_indices[i] * dim, center, dim, scale, offsets + i * dim);
}

// Contract  is_near[i] is false only if row row_indices[i] is in `cell`, or if every point of that cell
//           is provably farther from it than both bounds[row] and *cell_bound (if given).
//           All lengths are squared: from each row to its own center (own_norms, by position),
//           from each center to this cell's (center_norms), and this cell's radius.
// Mapping   One thread per row. A row is read only if the triangle inequality is inconclusive.
template <class T>
__global__ void flag_near_rows(const T* rows, int dim, const int* row_indices, i64 row_count,
                               const int* own_cells, const float* own_norms, const float* bounds,
                               int cell, const T* center, const float* center_norms,
                               const float* radius_norm, const float* cell_bound, T scale,
                               bool* is_near) {
  // These exceed the rounding error and the underflow error of the float32 lengths.
  constexpr float RELATIVE_MARGIN = 1.0001f, ABSOLUTE_MARGIN = 1e-15f;
  const i64 i = get_thread_index();
  if (i >= row_count) return;
  const float bound = max(bounds[row_indices[i]], cell_bound ? *cell_bound : 0.0f);
  const float radius = (sqrtf(bound) + sqrtf(*radius_norm)) * RELATIVE_MARGIN + ABSOLUTE_MARGIN;
  is_near[i] = own_cells[i] != cell &&
               sqrtf(center_norms[own_cells[i]]) <= radius + sqrtf(own_norms[i]) * RELATIVE_MARGIN &&
               sqrt(center_row<false>(rows + (i64)row_indices[i] * dim, center, dim, scale,
                   nullptr)) <= radius;
}

KERNEL(center_rows<float>)
KERNEL(center_rows<double>)
KERNEL(flag_near_rows<float>)
KERNEL(flag_near_rows<double>)
