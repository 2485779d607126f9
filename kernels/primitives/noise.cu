// The per-point and per-histogram-entry work of the noise rule in gpuclust/graph/noise.py. The
// histogram's keys are sorted, and each is cluster * ratio_limit + ratio.
#include "primitives/bisection.cuh"

// Contract  ratios (n,) gets each value's excess over `minimum` in integer steps, and keys (n,) the
//           point's histogram key.
// Mapping   One thread per point.
__global__ void quantize_ratios(const double* values, const int* labels, i64 n, double minimum,
                                double steps_per_unit, i64 ratio_limit, int* ratios, i64* keys) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  ratios[point] = (int)((values[point] - minimum) * steps_per_unit);
  keys[point] = labels[point] * ratio_limit + ratios[point];
}
KERNEL(quantize_ratios)

// Contract  summary (5, n_clusters) gets each cluster's size, its ratios at three quantiles and its
//           maximum ratio. An empty cluster gets the next entry's ratio for all four.
// Mapping   One thread per cluster.
// Cost      Two passes over the cluster's distinct ratios, usually a few hundred.
__global__ void summarize_ratios(const i64* keys, const i64* counts, i64 n_entries, i64 ratio_limit,
                                 i64 n_clusters, double low_quantile, double middle_quantile,
                                 double high_quantile, int* summary) {
  const i64 cluster = get_thread_index();
  if (cluster >= n_clusters) return;
  const i64 first = find_lower_bound(keys, 0, n_entries, cluster * ratio_limit);
  i64 last = first, size = 0;
  for (; last < n_entries && keys[last] < (cluster + 1) * ratio_limit; ++last) size += counts[last];
  i64 entry = first, n_before = 0;
  const auto find_depth = [&](double quantile) {
    for (; entry + 1 < last && n_before + counts[entry] <= (i64)(quantile * size); ++entry)
      n_before += counts[entry];
    return (int)(keys[entry] % ratio_limit);
  };
  summary[cluster] = (int)size;
  summary[n_clusters + cluster] = find_depth(low_quantile);
  summary[2 * n_clusters + cluster] = find_depth(middle_quantile);
  summary[3 * n_clusters + cluster] = find_depth(high_quantile);
  summary[4 * n_clusters + cluster] = find_depth(1.0);
}
KERNEL(summarize_ratios)

// Contract  Adds each entry's count to row 0 of totals (2, n_ratios) at its ratio, and to row 1 if
//           that ratio exceeds its cluster's limit.
// Mapping   One thread per histogram entry.
__global__ void count_ratios(const i64* keys, const i64* counts, i64 n_entries, i64 ratio_limit,
                             const double* limits, i64 n_ratios, int* totals) {
  const i64 entry = get_thread_index();
  if (entry >= n_entries) return;
  const i64 ratio = keys[entry] % ratio_limit;
  atomicAdd(totals + ratio, (int)counts[entry]);
  if (ratio > limits[keys[entry] / ratio_limit])
    atomicAdd(totals + n_ratios + ratio, (int)counts[entry]);
}
KERNEL(count_ratios)

// Contract  A boundary point's cluster has a core ratio more than `margin` above nearby[point].
//           Adds their number, ratios and `nearby` values to the rows of totals (3, n_clusters).
// Mapping   One thread per point. Only boundary points reach the atomics.
__global__ void sum_boundary_points(const int* labels, const int* ratios, const int* nearby, i64 n,
                                    const int* core_ratios, i64 n_clusters, double margin,
                                    u64* totals) {
  const i64 point = get_thread_index();
  if (point >= n || core_ratios[labels[point]] - nearby[point] <= margin) return;
  u64* column = totals + labels[point];
  atomicAdd(column, 1ull);
  atomicAdd(column + n_clusters, (u64)ratios[point]);
  atomicAdd(column + 2 * n_clusters, (u64)nearby[point]);
}
KERNEL(sum_boundary_points)

// Contract  exceeds (n,) gets whether each point's ratio exceeds its cluster's limit.
// Mapping   One thread per point.
__global__ void compare_ratios(const int* ratios, const int* labels, i64 n, const double* limits,
                               bool* exceeds) {
  const i64 point = get_thread_index();
  if (point < n) exceeds[point] = ratios[point] > limits[labels[point]];
}
KERNEL(compare_ratios)

// Contract  marked (n,) gets the labels, with -1 where is_noise and not is_exempt (null: none is).
// Mapping   One thread per point.
__global__ void mark_noise(const int* labels, const bool* is_noise, const bool* is_exempt, i64 n,
                           int* marked) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  marked[point] = is_noise[point] && !(is_exempt && is_exempt[point]) ? -1 : labels[point];
}
KERNEL(mark_noise)
