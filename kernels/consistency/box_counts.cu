// Box counting: the number of occupied boxes of a grid, at many box sides in one pass.
#include "consistency/hashing.cuh"
#include "primitives/atomics.cuh"

constexpr int MAX_BOX_DIM = 8;
constexpr double MAX_BOX_INDEX = 4e18;

template <class T>
__device__ __forceinline__ void locate_box(const T* point, int dim, const double* origin,
                                           double side, i64 (&box)[MAX_BOX_DIM]) {
  UNROLL for (int column = 0; column < MAX_BOX_DIM; ++column) {
    const double index = column < dim ? floor((point[column] - origin[column]) / side) : 0.0;
    box[column] = (i64)max(min(index, MAX_BOX_INDEX), -MAX_BOX_INDEX);
  }
}

// The hash of the box of 2^level times the side that contains `box`.
__device__ __forceinline__ u64 hash_box(const i64 (&box)[MAX_BOX_DIM], int dim, int level) {
  u64 hash = 1;
  UNROLL for (int column = 0; column < MAX_BOX_DIM; ++column) {
    if (column >= dim) break;
    hash = hash * HASH_MULTIPLIER + (u64)(box[column] >> level);
  }
  return mix_bits(hash);
}

// Contract  Updates one HyperLogLog sketch per level, `registers` (level_count, 2^register_bits),
//           with the boxes of side `side` * 2^level that contain the points.
// Mapping   One thread per point.
// Cost      level_count hashes and cached loads per point; few of them lead to an atomic.
template <class T>
__global__ void sketch_boxes(const T* points, i64 point_count, int dim, const double* origin,
                             double side, int level_count, int register_bits, int* registers) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  i64 box[MAX_BOX_DIM];
  locate_box(points + point * dim, dim, origin, side, box);
  for (int level = 0; level < level_count; ++level) {
    const u64 hash = hash_box(box, dim, level);
    const int index = (level << register_bits) + (int)(hash >> (64 - register_bits));
    update_maximum(registers + index, __ffsll((i64)(hash | 1ull << 40)));
  }
}
KERNEL(sketch_boxes<float>)
KERNEL(sketch_boxes<double>)

// Contract  For each point, its box's 52-bit hash in `keys`, and in `bounds` (., 2 dim + 1) the
//           point, its negative and its negative id, whose maxima describe a group of points.
// Mapping   One thread per point.
// Cost      One hash per point.
template <class T>
__global__ void describe_box_members(const T* points, const int* ids, i64 point_count, int dim,
                                     const double* origin, double side, double* keys,
                                     double* bounds) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  i64 box[MAX_BOX_DIM];
  locate_box(points + point * dim, dim, origin, side, box);
  keys[point] = (double)(hash_box(box, dim, 0) >> 12);
  double* row = bounds + point * (2 * dim + 1);
  for (int column = 0; column < dim; ++column) {
    row[column] = points[point * dim + column];
    row[dim + column] = -row[column];
  }
  row[2 * dim] = -ids[point];
}
KERNEL(describe_box_members<float>)
KERNEL(describe_box_members<double>)
