// The published variant's sums and searches over all pairs of a partition, in tiles of sixteen.
// Points are sorted by partition, and within one by their first coordinate. Partition g is the
// positions starts[g] .. starts[g + 1]. No kernel stores a distance.
#include "lanes.cuh"

#define PAIR_PARAMETERS const double *values, i64 n, int dim, const int *partitions, const i64 *starts

// With dim > 0, values is the (dim, n) transpose of the points; with dim = 0, an (n, n) matrix of
// distances.
struct Pairs {
  const double* values;
  i64 n;
  int dim;

  // The squared distances from `point` to first, first + step, ..., infinite from `end` on.
  __device__ __forceinline__ void measure_tile(i64 point, i64 first, i64 step, i64 end,
                                               double* squared) const {
    const bool is_full = step == 1 && first + LANES <= end;
    EACH_LANE(lane) squared[lane] = is_full || first + lane * step < end ? 0.0 : infinity<double>();
    for (int column = 0; column < max(dim, 1); ++column) {
      const double* row = values + (dim ? column : point) * n;
      const double at = dim ? row[point] : 0.0;
      if (is_full) {
        EACH_LANE(lane) squared[lane] += (row[first + lane] - at) * (row[first + lane] - at);
      } else {
        EACH_LANE(lane) {
          const double difference = row[min(first + lane * step, end - 1)] - at;
          squared[lane] += difference * difference;
        }
      }
    }
  }

  // No point at or beyond `other`, seen from `point`, is nearer than the root of this.
  __device__ __forceinline__ double get_lower_bound(i64 point, i64 other) const {
    return dim ? (values[other] - values[point]) * (values[other] - values[point]) : 0.0;
  }
};

// Step 5, the cutoff.
// Contract  squared (n_partitions,) gets the squared distance of rank round(quantile * n_pairs),
//           from 0, among the pairs of every step-th point, where the step is the least that leaves
//           at most max_points. A single point gets 0.
// Mapping   One thread per partition. It halves a range that holds the answer, and snaps each new
//           bound to an existing distance.
// Cost      About log2(n_pairs) passes over the pairs.
__global__ void compute_pair_quantiles(PAIR_PARAMETERS, i64 n_partitions, double quantile, int max_points,
                               double* squared) {
  const i64 partition = get_thread_index();
  if (partition >= n_partitions) return;
  const Pairs pairs{values, n, dim};
  const i64 begin = starts[partition], end = starts[partition + 1];
  const i64 step = (end - begin + max_points - 1) / max_points, size = (end - begin + step - 1) / step;
  const i64 rank = (i64)(0.5 + quantile * (double)(size * (size - 1) / 2));
  double low = 0, high = size > 1 ? 1e308 : 0;
  while (low < high) {
    const double middle = __longlong_as_double(
        __double_as_longlong(low) + (__double_as_longlong(high) - __double_as_longlong(low)) / 2);
    alignas(64) double tile[LANES], below[LANES], above[LANES];
    EACH_LANE(lane) below[lane] = low, above[lane] = high;
    i64 n_below = 0;
    for (i64 point = begin; point < end; point += step) {
      for (i64 first = point + step; first < end; first += step * LANES) {
        pairs.measure_tile(point, first, step, end, tile);
        n_below += __popc(mask_lanes_le(tile, middle));
        EACH_LANE(lane) {
          below[lane] = max(below[lane], tile[lane] <= middle ? tile[lane] : low);
          above[lane] = min(above[lane], tile[lane] <= middle ? high : tile[lane]);
        }
      }
    }
    UNROLL for (int lane = 1; lane < LANES; ++lane)
      below[0] = max(below[0], below[lane]), above[0] = min(above[0], above[lane]);
    if (n_below > rank) high = below[0];
    else low = above[0];
  }
  squared[partition] = low;
}

// exp(-x) for x >= 0, to 1e-15, and 0 from x = 700 on. The library's would not vectorize, and would
// round differently on each device.
__device__ __forceinline__ double compute_negative_exp(double x) {
  constexpr double ROUNDER = 0x1.8p52, LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;
  const double bounded = min(x, 700.0), shifted = ROUNDER - bounded * 0x1.71547652b82fep0;
  const double halvings = ROUNDER - shifted;
  const double r = (halvings * LN2_HIGH - bounded) + halvings * LN2_LOW;
  double series = 1.0 / 479001600, coefficient = series;
  UNROLL for (int term = 12; term > 0; --term) series = series * r + (coefficient *= term);
  const double scale = __longlong_as_double((i64)((u64)(__double_as_longlong(shifted) + 1023) << 52));
  return series * scale * (x < 700.0 ? 1.0 : 0.0);
}

// Step 5, rho.
// Contract  rho (n,) gets the sum of weight * exp(-(distance / cutoff)^2) over the other points
//           of the partition. weights is padded by LANES finite values.
// Mapping   One thread per point. A warp walks a partition together, so it shares each load.
// Cost      The sum of the partitions' squared sizes.
__global__ void compute_density(PAIR_PARAMETERS, const double* weights, const double* cutoffs,
                                 double* rho) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  const Pairs pairs{values, n, dim};
  const int partition = partitions[point];
  const double sharpness = 1 / (cutoffs[partition] * cutoffs[partition]);
  const i64 end = starts[partition + 1];
  alignas(64) double tile[LANES], sums[LANES] = {};
  for (i64 first = starts[partition]; first < end; first += LANES) {
    pairs.measure_tile(point, first, 1, end, tile);
    const i64 own_lane = point - first;
    EACH_LANE(lane) {
      const double x = lane == own_lane ? 700.0 : tile[lane] * sharpness;
      sums[lane] += weights[first + lane] * compute_negative_exp(x);
    }
  }
  UNROLL for (int lane = 1; lane < LANES; ++lane) sums[0] += sums[lane];
  rho[point] = sums[0];
}

// Steps 5 to 8: delta, borders, the nearest core point, and the gaps between clusters.
// Contract  nearest (n,) gets the nearest point of the partition (the first on ties) that has a
//           lower key or, unless lower_only, any other key, and that lies within the radii of both;
//           distances (n,) gets its distance. With none, -1 and infinity. keys is padded by LANES.
// Mapping   One thread per point, outward from its own tile until the first coordinate alone is
//           too far.
__global__ void search_by_key(PAIR_PARAMETERS, const int* keys, int lower_only, const double* radii,
                               int* nearest, double* distances) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  const Pairs pairs{values, n, dim};
  const i64 begin = starts[partitions[point]], end = starts[partitions[point] + 1];
  const i64 own_tile = point - (point - begin) % LANES;
  const int own = keys[point];
  // Widened, because squaring a square root can round down.
  double bound = min(radii[point] * radii[point] * (1 + 1e-15), 1e308), best = infinity<double>();
  int found = -1;
  for (int leftward = 0; leftward < 2 && radii[point] >= 0; ++leftward) {
    const int stride = leftward ? -LANES : LANES;
    for (i64 first = own_tile - leftward * LANES; first >= begin && first < end; first += stride) {
      if (first != own_tile && pairs.get_lower_bound(point, first +
          leftward * (LANES - 1)) > bound) break;
      alignas(64) float rejected[LANES];
      EACH_LANE(lane) {
        const int key = keys[first + lane];
        rejected[lane] = (float)((key == own) | (lower_only & (key > own)));
      }
      const u32 accepted = mask_lanes_le(rejected, 0.0f);
      if (!accepted) continue;
      alignas(64) double tile[LANES];
      pairs.measure_tile(point, first, 1, end, tile);
      for (u32 left = accepted & mask_lanes_le(tile, bound); left; left &= left - 1) {
        const int lane = __ffs(left) - 1, other = (int)first + lane;
        if (tile[lane] > best || (tile[lane] == best && other > found)) continue;
        if (sqrt(tile[lane]) <= min(radii[point], radii[other]))
          bound = best = tile[lane], found = other;
      }
    }
  }
  nearest[point] = found;
  distances[point] = sqrt(best);
}

KERNEL(compute_pair_quantiles)
KERNEL(compute_density)
KERNEL(search_by_key)
