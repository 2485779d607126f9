// From neighbor lists to initial clusters, and the overlap between them.
#include "natural/dendrogram.cuh"
#include "primitives/accumulate_edges.cuh"
#include "primitives/density.cuh"

// Contract  Writes each point's log radius and mutual radius from its first k neighbors. If k >
//           k_local, both are capped by the k_local-th distance times `growth`. Given `repeats`,
//           the radius shrinks with them, and `factors` is written.
// Mapping   One thread per point.
template <class T>
__global__ void measure_points(const T* distances, i64 n, int width, int k, int k_local, T growth,
                               T radius_slack, double min_length, const double* repeats,
                               double dimension, double* log_radii, T* mutual_radii, double* factors) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  const T* list = distances + point * width;
  const T expected = k > k_local ? list[k_local - 1] * growth : infinity<T>();
  const double log_radius = log(max(min(compute_mean(list, k), (double)expected), min_length));
  mutual_radii[point] = min(list[k - 1], radius_slack * expected);
  log_radii[point] = repeats ? log_radius - log(repeats[point]) / dimension : log_radius;
  if (repeats) factors[point] = pow(repeats[point], 1 - 1 / dimension);
}
KERNEL(measure_points<float>)
KERNEL(measure_points<double>)

// Contract  masses (n,) gets (slope * n_mutual + intercept) * unit * copies (null: 1).
// Mapping   One thread per point.
__global__ void compute_masses(const int* n_mutual, i64 n, double slope, double intercept,
                               double unit, const double* repeats, double* masses) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  masses[point] = (slope * n_mutual[point] + intercept) * (repeats ? unit * repeats[point] : unit);
}
KERNEL(compute_masses)

// Contract  Writes each point's nearest denser point among its first k_parent neighbors, or the
//           point itself if there is none or it is_isolated (null: none is). Denser means a lower
//           (log radius, index). Also counts those of its first k relations that are mutual, which
//           is within the mutual radius of both ends.
// Mapping   One thread per point.
// Cost      n * k scattered loads.
template <class T>
__global__ void find_denser_parents(const T* __restrict__ distances, const int* __restrict__ indices,
                                 i64 n, int width, int k, int k_parent,
                                 const double* __restrict__ log_radii,
                                 const T* __restrict__ mutual_radii,
                                 const bool* __restrict__ is_isolated, int* __restrict__ parents,
                                 int* __restrict__ n_mutual) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  const i64 first = point * width;
  const double own = log_radii[point];
  int denser = (int)point, count = 0;
  for (int column = k_parent - 1; column >= 0; --column) {
    const int neighbor = indices[first + column];
    const double other = log_radii[neighbor];
    denser = (other < own) | ((other == own) & (neighbor < point)) ? neighbor : denser;
  }
  for (i64 entry = first; entry < first + k; ++entry)
    count += distances[entry] <= min(mutual_radii[point], mutual_radii[indices[entry]]);
  parents[point] = is_isolated && is_isolated[point] ? (int)point : denser;
  n_mutual[point] = count;
}
KERNEL(find_denser_parents<float>)
KERNEL(find_denser_parents<double>)

// Contract  As accumulate_edges. A relation has the weight `mutual` or `one_way`, times the lesser
//           of its ends' `factors` (null: 1). Sums that, and that times its ends' larger log
//           radius; a one-way relation's radius is at least its length.
template <class T>
__global__ void accumulate_overlaps(EDGE_PARAMETERS, const T* distances, const T* mutual_radii,
                               const double* log_radii, const double* factors, double mutual,
                               double one_way) {
  accumulate_edges<2, 0>(EDGE_ARGUMENTS, distances, [=](int p, int q, i64 entry, double* values) {
    const bool is_mutual = distances[entry] <= min(mutual_radii[p], mutual_radii[q]);
    double weight = is_mutual ? mutual : one_way, log_radius = max(log_radii[p], log_radii[q]);
    if (!is_mutual) log_radius = max(log_radius, log((double)distances[entry]));
    if (factors) weight *= min(factors[p], factors[q]);
    values[0] = weight;
    values[1] = weight * log_radius;
  });
}
KERNEL(accumulate_overlaps<float>)
KERNEL(accumulate_overlaps<double>)

// Contract  Cluster c is order[starts[c]:starts[c + 1]], never empty. Writes its total mass, its
//           mass-weighted mean log radius, and its center (n_clusters, dim) and variance, in which
//           a point sparser than that mean counts for less, by the square of the radii's ratio. Its
//           extent follows from those.
// Mapping   One thread per cluster; most hold a few dozen points.
// Cost      Three passes over the points, two of them with an exponential each.
template <class T>
__global__ void describe_clusters(const T* __restrict__ points, int dim,
                                  const double* __restrict__ masses,
                                  const double* __restrict__ log_radii,
                                  const int* __restrict__ order, const i64* __restrict__ starts,
                                  i64 n_clusters, double* __restrict__ volumes,
                                  double* __restrict__ mean_log_radii,
                                  double* __restrict__ variances, double* __restrict__ extents,
                                  double* __restrict__ centers) {
  const i64 cluster = get_thread_index();
  if (cluster >= n_clusters) return;
  const i64 first = starts[cluster], last = starts[cluster + 1];
  double volume = 0, level = 0;
  for (i64 index = first; index < last; ++index) {
    volume += masses[order[index]];
    level += masses[order[index]] * log_radii[order[index]];
  }
  level /= volume;
  const auto get_damped_mass = [&](int point) {
    const double excess = log_radii[point] - level;
    return excess > 0 ? masses[point] * exp(-2 * excess) : masses[point];
  };

  double* center = centers + cluster * dim;
  for (int axis = 0; axis < dim; ++axis) center[axis] = 0;
  double total = 0, scatter = 0;
  for (i64 index = first; index < last; ++index) {
    const double weight = get_damped_mass(order[index]);
    total += weight;
    for (int axis = 0; axis < dim; ++axis)
      center[axis] += weight * points[(i64)order[index] * dim + axis];
  }
  for (int axis = 0; axis < dim; ++axis) center[axis] /= total;
  for (i64 index = first; index < last; ++index) {
    double squared = 0;
    for (int axis = 0; axis < dim; ++axis) {
      const double offset = points[(i64)order[index] * dim + axis] - center[axis];
      squared += offset * offset;
    }
    scatter += get_damped_mass(order[index]) * squared;
  }
  volumes[cluster] = volume;
  mean_log_radii[cluster] = level;
  variances[cluster] = scatter / total;
  extents[cluster] = compute_extent(level, variances[cluster]);
}
KERNEL(describe_clusters<float>)
KERNEL(describe_clusters<double>)
