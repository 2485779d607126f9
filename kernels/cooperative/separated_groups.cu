// Splits rows into well-separated groups, so that the dense search can center each on itself.
#include "warp.cuh"

// Contract  A row joins the group of its nearest center (group_count, dim) if it is within that
//           group's radius limit, and else group `group_count`, the outliers. Writes its group, its
//           slot among that group's rows (in no fixed order) and its distance from the center.
//           If given, clearances[g] is lowered to the bits of the least distance from center g to
//           a row of another group.
// Mapping   One warp per row.
template <class T>
__global__ void assign_groups(const T* rows, int row_count, int dim, const double* centers, const double* radius_limits,
                              int group_count, int* groups, int* slots, double* radii, int* group_sizes,
                              u64* clearances) {
  const i64 row = get_thread_index() / WARP_SIZE;
  const int lane = threadIdx.x % WARP_SIZE;
  if (row >= row_count) return;
  const auto lower_clearance = [&](int group, double distance) {
    const u64 bits = __double_as_longlong(distance);
    if (clearances && bits < clearances[group]) atomicMin(clearances + group, bits);
  };
  int nearest = 0;
  double radius = 0;
  for (int group = 0; group < group_count; ++group) {
    double square = 0;
    for (int column = lane; column < dim; column += WARP_SIZE) {
      const double difference = rows[row * dim + column] - centers[(i64)group * dim + column];
      square += difference * difference;
    }
    const double distance = sqrt(reduce_sum(square));
    const bool is_nearer = group == 0 || distance < radius;
    if (lane == 0 && group > 0) lower_clearance(is_nearer ? nearest : group, is_nearer ? radius : distance);
    if (is_nearer) nearest = group, radius = distance;
  }
  if (lane > 0) return;
  if (radius > radius_limits[nearest]) lower_clearance(nearest, radius), nearest = group_count;
  groups[row] = nearest, radii[row] = radius, slots[row] = atomicAdd(group_sizes + nearest, 1);
}

// Contract  Lists group g's rows in order[starts[g] .. starts[g + 1]), shuffled by strides[g], which
//           is coprime with its size. Every tile is then an even sample, also of sorted input.
// Mapping   One thread per row.
__global__ void list_group_members(const int* groups, const int* slots, int row_count, const i64* starts,
                                   const i64* strides, int* order) {
  const i64 row = get_thread_index();
  if (row >= row_count) return;
  const int group = groups[row];
  order[starts[group] + slots[row] * strides[group] % (starts[group + 1] - starts[group])] = row;
}

KERNEL(assign_groups<float>)
KERNEL(assign_groups<double>)
KERNEL(list_group_members)
