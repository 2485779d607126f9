// The noise rule for high-dimensional data.
#include "common.cuh"

// Contract  Writes the least value among each point and its first k neighbors.
// Mapping   One thread per point.
__global__ void find_least_radii(const double* values, const int* indices, i64 point_count, int stride, int k,
                                 double* least) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  double value = values[point];
  for (int rank = 0; rank < k; ++rank) value = min(value, values[indices[point * stride + rank]]);
  least[point] = value;
}

// Contract  Flags a point below max_weight whose log radius exceeds both least_radii and
//           median_radius by more than `factor` times its contrast.
// Mapping   One thread per point. Only those above both limits read their coordinates.
template <class T>
__global__ void flag_isolated_points(const T* points, i64 point_count, int dim, const double* weights,
                                     const double* log_radii, const double* least_radii, const double* center,
                                     double variance, double median_radius, double max_weight, double factor,
                                     bool* is_isolated) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  const double excess = log_radii[point] - max(least_radii[point], median_radius);
  is_isolated[point] = false;
  if (excess <= 0 || weights[point] >= max_weight) return;
  double mean_square = variance;
  for (int column = 0; column < dim; ++column) {
    const double offset = points[point * dim + column] - center[column];
    mean_square += offset * offset;
  }
  is_isolated[point] = excess > factor * (log(mean_square) / 2 - log_radii[point]);
}

KERNEL(find_least_radii)
KERNEL(flag_isolated_points<float>)
KERNEL(flag_isolated_points<double>)
