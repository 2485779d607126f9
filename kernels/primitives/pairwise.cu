#include "lanes.cuh"

enum Metric { EUCLIDEAN = 0, MANHATTAN = 1, HALF_SQUARE = 2 };
constexpr int ROWS = 4;

template <bool IS_SQUARED, class T>
__device__ __forceinline__ void accumulate_differences(const T* const* rows, const T* panel,
                                                       int dim, T (*sums)[LANES]) {
  for (int column = 0; column < dim; ++column, panel += LANES) {
    UNROLL for (int row = 0; row < ROWS; ++row) {
      const T at = rows[row][column];
      EACH_LANE(lane) {
        const T difference = panel[lane] - at;
        sums[row][lane] += IS_SQUARED ? difference * difference : fabs(difference);
      }
    }
  }
}

// All distances between two sets of rows, by direct differences summed in column order.
// Contract  x is (n_x, dim); y_panels holds the other rows sixteen at a time, (., dim, LANES).
//           out (n_x, n_y) gets the distances times `unit`.
// Mapping   One thread per ROWS x LANES block of `out`, along its rows.
// Cost      n_x * n_y * dim differences; each value that is loaded serves 4 or 16 of them.
template <class T>
__global__ void compute_distance_matrix(const T* x, i64 n_x, const T* y_panels, i64 n_y, int dim, int metric,
                              T unit, T* out) {
  const i64 n_panels = (n_y + LANES - 1) / LANES;
  const i64 first_x = get_thread_index() / n_panels * ROWS, first_y = get_thread_index() % n_panels * LANES;
  if (first_x >= n_x) return;
  const T* rows[ROWS];
  UNROLL for (int row = 0; row < ROWS; ++row) rows[row] = x + min(first_x + row, n_x - 1) * dim;
  alignas(64) T sums[ROWS][LANES] = {};
  if (metric == MANHATTAN) accumulate_differences<false>(rows, y_panels + first_y * dim, dim, sums);
  else accumulate_differences<true>(rows, y_panels + first_y * dim, dim, sums);

  UNROLL for (int row = 0; row < ROWS; ++row) {
    if (first_x + row >= n_x) break;
    T* line = out + (first_x + row) * n_y + first_y;
    if (metric == EUCLIDEAN) EACH_LANE(lane) sums[row][lane] = sqrt(sums[row][lane]);
    const T factor = metric == HALF_SQUARE ? unit * unit / 2 : unit;
    EACH_LANE(lane) if (first_y + lane < n_y) line[lane] = sums[row][lane] * factor;
  }
}

KERNEL(compute_distance_matrix<float>)
KERNEL(compute_distance_matrix<double>)
