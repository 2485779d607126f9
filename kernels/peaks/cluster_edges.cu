// Step 8: cluster moments and inter-cluster edge statistics.
#include "primitives/accumulate_edges.cuh"

// Contract  Writes the radius that each point's fine and coarse level stand for. Given `weights`,
//           `scales` gets the factor by which each point's weight shrinks a length.
// Mapping   One thread per point.
__global__ void convert_levels(const double* levels, const double* coarse_levels,
                               const double* weights, i64 n, double dim, double* fine_radii,
                               double* coarse_radii, double* scales) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  fine_radii[point] = exp(-levels[point]);
  coarse_radii[point] = exp(-coarse_levels[point]);
  if (weights) scales[point] = pow(weights[point], -1 / dim);
}
KERNEL(convert_levels)

// Contract  For each pair of clusters, over the neighbor relations between them. A relation's
//           radius is the largest of its ends' radii and its own length; `scales` (or null for
//           ones) turns a length into a radius by the weight of an end.
//             sums    the flux, mass / length; mass / fine radius; that times the ends' mean level
//             maxima  minus the fine radius; minus the coarse radius
// Mapping   See accumulate_edges.cuh.
template <class T>
__global__ void accumulate_cluster_edges(EDGE_PARAMETERS, const T* distances, const double* fine_radii,
                               const double* coarse_radii, const double* levels,
                               const double* masses, const double* scales, double min_length) {
  accumulate_edges<3, 2>(EDGE_ARGUMENTS, distances, [=](int p, int q, i64 entry, double* values) {
    const double length = max((double)distances[entry], min_length);
    const double own = scales ? length * max(scales[p], scales[q]) : length;
    const double fine = max(own, max(fine_radii[p], fine_radii[q]));
    const double mass = min(masses[p], masses[q]);
    values[0] = mass / length;
    values[1] = mass / fine;
    values[2] = values[1] * (0.5 * (levels[p] + levels[q]));
    values[3] = -fine;
    values[4] = -max(own, max(coarse_radii[p], coarse_radii[q]));
  });
}

// Pools members (points, or clusters) into groups, about each group's first member so that a small
// cluster far from the origin keeps its variance.
// Contract  Group g is the members order[starts[g] .. starts[g + 1]), and is not empty. Masses add,
//           max_levels keep their largest, and levels, centroids (., dim) and variances (null for
//           points) are weighted by mass. A group with no mass is located at its first member.
// Mapping   One thread per group, adding in a fixed order.
template <class T>
__global__ void pool_moments(const int* order, const i64* starts, i64 n_groups, int dim,
                             const double* masses, const double* levels, const double* max_levels,
                             const T* centroids, const double* variances, double* out_masses,
                             double* out_levels, double* out_max_levels, double* out_centroids,
                             double* out_variances) {
  const i64 group = get_thread_index();
  if (group >= n_groups) return;
  const i64 first = starts[group], last = starts[group + 1];
  double mass = 0, level = 0, maximum = -infinity<double>(), scatter = 0;
  for (i64 i = first; i < last; ++i) {
    const int member = order[i];
    mass += masses[member];
    level += masses[member] * levels[member];
    maximum = max(maximum, max_levels[member]);
    if (variances) scatter += masses[member] * variances[member];
  }
  const double divisor = mass > 0 ? mass : 1;
  for (int column = 0; column < dim; ++column) {
    const auto get_coordinate = [&](i64 i) { return (double)centroids[(i64)order[i] * dim + column]; };
    const double origin = get_coordinate(first);
    double shift = 0;
    for (i64 i = first; i < last; ++i) shift += masses[order[i]] * (get_coordinate(i) - origin);
    const double mean = origin + shift / divisor;
    for (i64 i = first; i < last; ++i)
      scatter += masses[order[i]] * (get_coordinate(i) - mean) * (get_coordinate(i) - mean);
    out_centroids[group * dim + column] = mean;
  }
  out_masses[group] = mass;
  out_levels[group] = level / divisor;
  out_max_levels[group] = maximum;
  out_variances[group] = scatter / divisor;
}

KERNEL(accumulate_cluster_edges<float>)
KERNEL(accumulate_cluster_edges<double>)
KERNEL(pool_moments<float>)
KERNEL(pool_moments<double>)
