// The two measurements of a border between two sets of sample points, A and B.
// gpuclust/graph/consistency/valley_test.py is the reference, and explains the thresholds.
#pragma once
#include "common.cuh"

constexpr int MAX_TEST_DIM = 8;
constexpr int STEP_COUNT = 8, RADIUS_NEIGHBOR_COUNT = 10, PAIR_COUNT = 128, MAX_UNION_SIZE = 1024;

struct Thresholds {
  double internal_null, external_null, split_z, keep_z, max_log_ratio, size_ratio, min_size;
  double log_deficit, max_sparse_internal, max_sparse_external, ascent_count, outlier_drop;
};

// members[0..a_count) are the points of A, and members[a_count..count) those of B.
struct Union {
  const double *points, *weights;
  const int* members;
  int dim, a_count, count;

  __device__ const double* get_point(int index) const { return points + members[index] * dim; }
  __device__ double get_weight(int index) const { return weights ? weights[members[index]] : 1.0; }
};

struct Valley {
  double log_ratio, error, count;
};

__device__ inline double compute_squared_distance(const double* a, const double* b, int dim) {
  double sum = 0;
  for (int column = 0; column < dim; ++column)
    sum += (a[column] - b[column]) * (a[column] - b[column]);
  return sum;
}

// Sets `origin` and `direction` so that the means of A and B project to 0 and 1 on Fisher's
// regularized direction. Returns false if the means coincide.
__device__ inline bool find_projection(const Union& both, double* origin, double* direction) {
  const int dim = both.dim;
  double means[2][MAX_TEST_DIM] = {}, totals[2] = {}, scatter[MAX_TEST_DIM][MAX_TEST_DIM] = {};
  const double* anchor = both.get_point(0);  // sums of offsets do not cancel
  for (int index = 0; index < both.count; ++index) {
    const int side = index >= both.a_count;
    const double *point = both.get_point(index), weight = both.get_weight(index);
    totals[side] += weight;
    for (int i = 0; i < dim; ++i) {
      const double weighted = weight * (point[i] - anchor[i]);
      means[side][i] += weighted;
      for (int j = 0; j <= i; ++j) scatter[i][j] += weighted * (point[j] - anchor[j]);
    }
  }
  double trace = 0, gap[MAX_TEST_DIM];
  for (int i = 0; i < dim; ++i) {
    for (int j = 0; j <= i; ++j) {
      scatter[i][j] -= (means[0][i] + means[1][i]) * (means[0][j] + means[1][j]) /
                       (totals[0] + totals[1]);
      scatter[j][i] = scatter[i][j];
    }
    trace += scatter[i][i];
    origin[i] = anchor[i] + means[0][i] / totals[0];
    direction[i] = gap[i] = means[1][i] / totals[1] - means[0][i] / totals[0];
  }
  if (!(trace > 0)) return false;
  for (int i = 0; i < dim; ++i) {
    for (int j = 0; j < dim; ++j) scatter[i][j] /= trace;
    scatter[i][i] += 1.0 / both.count;
  }
  for (int pivot = 0; pivot < dim; ++pivot)  // Gauss-Jordan; the matrix is positive definite
    for (int i = 0; i < dim; ++i) {
      if (i == pivot) continue;
      const double factor = scatter[i][pivot] / scatter[pivot][pivot];
      for (int j = pivot; j < dim; ++j) scatter[i][j] -= factor * scatter[pivot][j];
      direction[i] -= factor * direction[pivot];
    }
  double length = 0;
  for (int i = 0; i < dim; ++i) length += gap[i] * (direction[i] /= scatter[i][i]);
  if (!(length > 0)) return false;
  for (int i = 0; i < dim; ++i) direction[i] /= length;
  return true;
}

// The `extra_count` members after those of B are counted, but do not affect the direction.
__device__ inline Valley measure_valley(const Union& both, int extra_count = 0) {
  double origin[MAX_TEST_DIM], direction[MAX_TEST_DIM];
  if (!find_projection(both, origin, direction)) return {0.0, 2.0, 1.0};
  double sums[STEP_COUNT] = {}, squares[STEP_COUNT] = {};
  for (int index = 0; index < both.count + extra_count; ++index) {
    const double *point = both.get_point(index), weight = both.get_weight(index);
    double position = 0;
    for (int i = 0; i < both.dim; ++i) position += (point[i] - origin[i]) * direction[i];
    const double step = position * (STEP_COUNT - 2) + 2;
    if (!(step >= 1 && step < STEP_COUNT + 1)) continue;
    sums[(int)step - 1] += weight;
    squares[(int)step - 1] += weight * weight;
  }
  for (int slab = 0; slab < STEP_COUNT - 1; ++slab) {
    sums[slab] += sums[slab + 1] + 0.5;
    squares[slab] += squares[slab + 1] + 0.5;
  }
  const int left = sums[1] > sums[0], right = 5 + (sums[6] > sums[5]);
  const int flank = sums[right] < sums[left] ? right : left;
  int valley = 2;
  for (int slab = 3; slab < 5; ++slab) valley = sums[slab] < sums[valley] ? slab : valley;
  const double flank_count = sums[flank] * sums[flank] / squares[flank];
  const double valley_count = sums[valley] * sums[valley] / squares[valley];
  return {log(sums[flank] / sums[valley]), sqrt(1 / flank_count + 1 / valley_count),
          flank_count + valley_count};
}

// The sum of the distances from `query` to its nearest other points among every stride-th member.
__device__ inline double measure_radius(const Union& both, int stride, const double* query) {
  double nearest[RADIUS_NEIGHBOR_COUNT];
  const int k = min(RADIUS_NEIGHBOR_COUNT, (both.count - 1) / stride);
  for (int rank = 0; rank < k; ++rank) nearest[rank] = infinity<double>();
  for (int index = 0; index < both.count; index += stride) {
    const double squared = compute_squared_distance(both.get_point(index), query, both.dim);
    if (squared >= nearest[k - 1] || squared == 0) continue;
    int rank = k - 1;
    for (; rank > 0 && nearest[rank - 1] > squared; --rank) nearest[rank] = nearest[rank - 1];
    nearest[rank] = squared;
  }
  double sum = 0;
  for (int rank = 0; rank < k; ++rank) sum += sqrt(nearest[rank]);
  return sum;
}

// Whether few midpoints between A and B are sparser than their endpoints and than `saddle`,
// which may be null.
__device__ inline bool is_convex(const Union& both, const double* saddle, double dimension,
                                 const Thresholds& thresholds) {
  const int stride = (both.count - 1) / MAX_UNION_SIZE + 1;
  const double max_sparse = saddle ? thresholds.max_sparse_internal : thresholds.max_sparse_external;
  const int limit = (int)ceil(max_sparse * PAIR_COUNT);
  const double factor = exp(-thresholds.log_deficit / dimension);
  const double saddle_radius = saddle ? measure_radius(both, stride, saddle) : 0.0;
  int sparse_count = 0;
  for (int pair = 0; sparse_count + PAIR_COUNT - pair >= limit; ++pair) {
    // A two-dimensional low-discrepancy sequence, in 16-bit fixed point.
    const i64 a_index = (i64)(pair * 49471 % 65536) * both.a_count >> 16;
    const i64 b_index = (i64)(pair * 37345 % 65536) * (both.count - both.a_count) >> 16;
    const double *a = both.get_point(a_index), *b = both.get_point(both.a_count + b_index);
    double midpoint[MAX_TEST_DIM];
    for (int i = 0; i < both.dim; ++i) midpoint[i] = (a[i] + b[i]) / 2;
    const double radius = factor * measure_radius(both, stride, midpoint);
    sparse_count += radius > saddle_radius && radius > measure_radius(both, stride, a) &&
                    radius > measure_radius(both, stride, b);
    if (sparse_count == limit) return false;
  }
  return true;
}
