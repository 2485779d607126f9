// The sums behind the crossing ratio. Node n holds the leaves at positions [starts[n], ends[n]).
#include "lanes.cuh"

constexpr int NEAR_NEIGHBORS = 10;

// Contract  Adds each entry of a point that is not noise to the lowest node that holds both its
//           ends: 1 to `counts`, and both ends' log radii, times `scale`, to `radii`.
// Mapping   One thread per point.
__global__ void count_entries(const int* indices, i64 point_count, int stride, const double* log_radii, double scale,
                              const bool* is_noise, const int* leaves, const int* starts, const int* ends,
                              const int* parents, i64* counts, i64* radii) {
  const i64 point = get_thread_index();
  if (point >= point_count || (is_noise && is_noise[point])) return;
  // All of a point's entries share one climb, and those that meet at a node share its atomics.
  int positions[NEAR_NEIGHBORS], size = 0;
  i64 sums[NEAR_NEIGHBORS];
  for (; size < NEAR_NEIGHBORS && indices[point * stride + size] != point; ++size) {
    const int other = indices[point * stride + size];
    positions[size] = starts[leaves[other]];
    sums[size] = (i64)(log_radii[point] * scale) + (i64)(log_radii[other] * scale);
  }
  for (int node = leaves[point], remaining = size; remaining; node = parents[node]) {
    i64 count = 0, sum = 0;
    for (int i = 0; i < size; ++i)
      if (positions[i] >= starts[node] && positions[i] < ends[node]) ++count, sum += sums[i], positions[i] = -1;
    if (!count) continue;
    atomicAdd((u64*)counts + node, (u64)count);
    atomicAdd((u64*)radii + node, (u64)sum);
    remaining -= count;
  }
}

// (point - origin) . (end - origin), in partial sums whose order is the same on every device.
template <class T>
__device__ __forceinline__ double project_point(const T* point, const double* origin, const double* end, int dim) {
  constexpr int PARTS = 8;
  double parts[PARTS] = {}, total = 0;
  int column = 0;
  for (; column + PARTS <= dim; column += PARTS)
    for (int i = 0; i < PARTS; ++i)
      parts[i] += (point[column + i] - origin[column + i]) * (end[column + i] - origin[column + i]);
  for (; column < dim; ++column) total += (point[column] - origin[column]) * (end[column] - origin[column]);
  for (int i = 0; i < PARTS; ++i) total += parts[i];
  return total;
}

// Contract  Tasks [offsets[m], offsets[m + 1]) sample the points of merge m evenly, and task t
//           belongs to merges[t]. Each projects NEAR_NEIGHBORS points, and one entry of each, on the
//           axis between the centers of the merge's children. Writes five sums: of 1, the projection
//           and its square over the points, and of 1 and the squared step over the entries that
//           stay in the merge. `order` and `point_starts` list the points by `positions`.
// Mapping   One thread per task.
// Cost      At most 20 rows of `points` a task.
template <class T>
__global__ void project_samples(const T* points, int dim, const int* indices, int stride, const bool* is_noise,
                                const int* positions, const int* order, const i64* point_starts, int leaf_count,
                                const int* starts, const int* ends, const int* children, const double* centers,
                                const int* merges, const i64* offsets, i64 task_count, double* sums) {
  const i64 task = get_thread_index();
  if (task >= task_count) return;
  const int merge = merges[task], start = starts[leaf_count + merge], end = ends[leaf_count + merge];
  const i64 first = point_starts[start], size = point_starts[end] - first;
  const i64 sample_count = NEAR_NEIGHBORS * (offsets[merge + 1] - offsets[merge]);
  const double *origin = centers + (i64)children[2 * merge] * dim, *tip = centers + (i64)children[2 * merge + 1] * dim;
  double moments[5] = {}, own = 0;
  for (int rank = 0, previous = -1; rank < NEAR_NEIGHBORS; ++rank) {
    const int point = order[first + (NEAR_NEIGHBORS * (task - offsets[merge]) + rank) * size / sample_count];
    if (is_noise && is_noise[point]) continue;
    if (point != previous) own = project_point(points + (i64)point * dim, origin, tip, dim);
    previous = point, moments[0] += 1, moments[1] += own, moments[2] += own * own;
    const int other = indices[(i64)point * stride + rank];
    if (other == point || positions[other] < start || positions[other] >= end) continue;
    const double step = own - project_point(points + (i64)other * dim, origin, tip, dim);
    moments[3] += 1, moments[4] += step * step;
  }
  for (int i = 0; i < 5; ++i) sums[task * 5 + i] = moments[i];
}

KERNEL(count_entries)
KERNEL(project_samples<float>)
KERNEL(project_samples<double>)
