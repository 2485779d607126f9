// What the refined variant reads from each point's first k neighbors. The lists are (n, stride) in
// C order, nearest first. All kernels have one thread per point, and cost O(k) a point.
#include "common.cuh"

// Step 5. Denser means a higher level, or an equal one and a lower index.
// Contract  parents (n,) gets the nearest denser neighbor of the same partition among the first
//           k_parent, and deltas (n,) its distance; with none, the point itself and infinity.
//           highest (n,) gets the highest level among the first k.
template <class T>
__global__ void find_peak_parents(const T* distances, const int* neighbors, i64 n, int stride, int k,
                                int k_parent, const double* levels, const int* partitions,
                                int* parents, double* deltas, double* max_levels) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  const int* list = neighbors + point * stride;
  const double own = levels[point];
  double maximum = -infinity<double>();
  u32 qualified = 0;
  for (int column = 0; column < k; ++column) maximum = max(maximum, levels[list[column]]);
  for (int column = 0; column < k_parent; ++column) {
    const int other = list[column];
    const bool is_denser = (levels[other] > own) | ((levels[other] == own) & (other < point));
    qualified |= (u32)(is_denser & (partitions[other] == partitions[point])) << column;
  }
  const int nearest = __ffs(qualified) - 1;
  parents[point] = qualified ? list[nearest] : (int)point;
  deltas[point] = qualified ? (double)distances[point * stride + nearest] : infinity<double>();
  max_levels[point] = maximum;
}

// Contract  Writes each point's log density in the input's units, and its mass: 0 if a neighbor is
//           at least outlier_drop higher, and else its weight (null: 1).
__global__ void compute_point_masses(const double* levels, const double* max_levels, const double* weights,
                             i64 n, double dim, double log_unit, double outlier_drop,
                             double* log_densities, double* masses) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  log_densities[point] = dim * (levels[point] - log_unit);
  masses[point] = max_levels[point] - levels[point] >= outlier_drop ? 0 : weights ? weights[point] : 1;
}
KERNEL(compute_point_masses)

// The point's first neighbor within `cutoff` whose key is not the point's own, or -1.
template <class T, class Key>
__device__ __forceinline__ int find_other_key(const T* distances, const int* neighbors,
                                                    i64 point, int stride, int k, const Key* keys,
                                                    double cutoff) {
  const i64 end = point * stride + k;
  i64 entry = point * stride;
  while (entry < end && keys[neighbors[entry]] == keys[point]) ++entry;
  return entry < end && distances[entry] <= cutoff ? neighbors[entry] : -1;
}

// Step 6.
// Contract  is_border (n,) gets whether a neighbor within cutoffs[point] has another label.
template <class T>
__global__ void find_borders(const T* distances, const int* neighbors, i64 n, int stride, int k,
                             const double* cutoffs, const int* labels, bool* is_border) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  is_border[point] =
      find_other_key(distances, neighbors, point, stride, k, labels, cutoffs[point]) >= 0;
}

// Contract  is_core (n,) gets whether each point is neither on a border nor low-density (null: none
//           is).
__global__ void mark_cores(const bool* is_border, const bool* is_sparse, i64 n, bool* is_core) {
  const i64 point = get_thread_index();
  if (point < n) is_core[point] = !is_border[point] && !(is_sparse && is_sparse[point]);
}
KERNEL(mark_cores)

// Step 7.
// Contract  A point that is not core takes the label of its nearest core neighbor within
//           cutoffs[point]. With none, it gets -1 if it is low-density (null: none is).
template <class T>
__global__ void attach_points(const T* distances, const int* neighbors, i64 n, int stride, int k,
                              const double* cutoffs, const int* labels, const bool* is_core,
                              const bool* is_sparse, int* attached) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  int core = (int)point;
  if (!is_core[point])
    core = find_other_key(distances, neighbors, point, stride, k, is_core, cutoffs[point]);
  attached[point] = core >= 0 ? labels[core] : is_sparse && is_sparse[point] ? -1 : labels[point];
}

KERNEL(find_peak_parents<float>)
KERNEL(find_peak_parents<double>)
KERNEL(find_borders<float>)
KERNEL(find_borders<double>)
KERNEL(attach_points<float>)
KERNEL(attach_points<double>)
