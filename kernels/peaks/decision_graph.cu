// The parts of the decision graph that need no neighbor lists. One thread per point.
#include "common.cuh"

template <class T>
__device__ __forceinline__ double measure_squared_distance(const T* a, const T* b, int dim) {
  T total = 0;
  for (int column = 0; column < dim; ++column)
    total += (a[column] - b[column]) * (a[column] - b[column]);
  return total;
}

// Contract  squared (n,) gets the squared distance from each of points (n, dim) to `target`.
template <class T>
__global__ void measure_squared_distances(const T* points, i64 n, int dim, const T* target,
                                          double* squared) {
  const i64 point = get_thread_index();
  if (point < n) squared[point] = measure_squared_distance(points + point * dim, target, dim);
}
KERNEL(measure_squared_distances<float>)
KERNEL(measure_squared_distances<double>)

// Contract  As find_nearest_lower_id, where the ids are the rows of points (n, dim), with no tree.
// Cost      n * dim operations a thread.
__global__ void scan_earlier_points(const double* points, i64 n, int dim, int* nearest,
                                    double* squared) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  nearest[point] = 0;
  squared[point] = infinity<double>();
  for (int other = 0; other < point; ++other) {
    const double candidate = measure_squared_distance(points + point * dim, points + other * dim, dim);
    if (candidate < squared[point]) nearest[point] = other, squared[point] = candidate;
  }
}
KERNEL(scan_earlier_points)

// Contract  is_halo (n,) gets whether each point's density is below its cluster's threshold.
__global__ void mark_halo(const double* density, const int* labels, i64 n, const double* thresholds,
                          bool* is_halo) {
  const i64 point = get_thread_index();
  if (point < n) is_halo[point] = density[point] < thresholds[labels[point]];
}
KERNEL(mark_halo)
