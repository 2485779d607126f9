// Step 8's test. gpuclust/peaks/separation.py has the constants, and the reason for each.
#include "peaks/cluster_edges.cuh"
#include "primitives/atomics.cuh"

__device__ __forceinline__ double clip_value(double value, double low, double high) {
  return min(max(value, low), high);
}

// Contract  Writes each cluster's peak, in log density, and its elongation.
// Mapping   One thread per cluster.
__global__ void compute_features(const double* masses, const double* levels, const double* max_levels,
                               const double* variances, i64 n_clusters, double dim, double peak_drift,
                               double large_mass, double min_spread, double min_mass,
                               double elongation_offset, double* peaks, double* elongations) {
  const i64 cluster = get_thread_index();
  if (cluster >= n_clusters) return;
  const double mass = masses[cluster];
  const double spread = max(variances[cluster] * exp(2 * levels[cluster]), min_spread);
  peaks[cluster] =
      dim * max_levels[cluster] - (mass > large_mass ? peak_drift * log(mass / large_mass) : 0);
  elongations[cluster] =
      0.5 * log(spread) - log(max(mass, min_mass)) / max(dim, 2.0) + elongation_offset;
}
KERNEL(compute_features)

// Contract  For each edge low-high, its test statistics and its lighter and heavier cluster. What
//           crosses it is added to both clusters' `outflows`, in units of 1 / fixed_point.
// Mapping   One thread per edge.
__global__ void score_edges(
    const int* low, const int* high, const double* all_sums, const double* all_maxima,
    i64 n_edges, const double* masses, const double* levels, const double* peaks,
    const double* elongations, const double* centroids, int n_columns, double dim, int width,
    double radius_factor, double threshold, double height_weight, double dip_weight,
    double elongation_weight, double mass_weight, double max_mass,
    double large_mass, double curvature, double fixed_point, double* separations, double* bottlenecks,
    double* prominences, int* lighters, int* heaviers, u64* outflows) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges) return;
  const double *sums = all_sums + edge * N_SUMS, *maxima = all_maxima + edge * N_MAXIMA;
  const bool low_is_lighter = masses[low[edge]] < masses[high[edge]];
  const int lighter = low_is_lighter ? low[edge] : high[edge];
  const int heavier = low_is_lighter ? high[edge] : low[edge];
  const double mass = masses[lighter], elongation = elongations[lighter];

  double squared = 0;
  for (int column = 0; column < n_columns; ++column) {
    const double offset = centroids[(i64)lighter * n_columns + column] -
                          centroids[(i64)heavier * n_columns + column];
    squared += offset * offset;
  }
  const double radius = maxima[MINUS_FINE_RADIUS] * -radius_factor;
  double length = max(sqrt(squared), radius);
  if (mass > large_mass) length *= pow(mass / large_mass, curvature * clip_value(elongation, 0, 1));
  const double expected = mass * radius / (length * sqrt(dim));
  const double observed = sums[FLUX] * radius / width;
  const double bottleneck = mass > 0 ? sqrt(expected) - sqrt(observed) : -1.0;

  const u64 outflow = (u64)rint(min(observed / 2, mass) * fixed_point);
  atomicAdd(outflows + lighter, outflow);
  atomicAdd(outflows + heavier, outflow);

  const double saddle = -dim * log(-maxima[MINUS_COARSE_RADIUS]);
  const double height = max(peaks[lighter], peaks[heavier]) - saddle;
  const double prominence = min(peaks[lighter], peaks[heavier]) - saddle;

  double dip = -1;
  if (sums[RELATIONS] > 0) {
    const double edge_level = sums[RELATION_LEVELS] / sums[RELATIONS];
    dip = clip_value(dim * (min(levels[lighter], levels[heavier]) - edge_level), -1, 1);
  }

  separations[edge] = bottleneck + height_weight * height + dip_weight * dip +
                      elongation_weight * elongation +
                      mass_weight * log(clip_value(mass, 1, max_mass)) - threshold;
  bottlenecks[edge] = bottleneck;
  prominences[edge] = prominence;
  lighters[edge] = lighter;
  heaviers[edge] = heavier;
}

KERNEL(score_edges)

// The four kernels of find_significant_peaks. A peak is counted if it is heavy enough and has an edge. Its
// score and its count (0 or 1) are integers, in the two rows of `scores` (2, n_clusters).

// Contract  Raises saddles[cluster], which starts at -infinity, to the highest of its edges'.
// Mapping   One thread per edge.
__global__ void raise_saddles(const int* low, const int* high, const double* maxima, i64 n_edges,
                              double dim, double* saddles) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges) return;
  const double saddle = -dim * log(-maxima[edge * N_MAXIMA + MINUS_COARSE_RADIUS]);
  update_maximum(saddles + low[edge], saddle);
  update_maximum(saddles + high[edge], saddle);
}
KERNEL(raise_saddles)

// Contract  Writes `scores`, and whether each peak is counted and more prominent than
//           min_prominence.
// Mapping   One thread per cluster.
__global__ void rate_peaks(const double* masses, const double* max_levels, const double* elongations,
                           const double* saddles, i64 n_clusters, double dim, double min_mass,
                           double min_prominence, double max_prominence, double elongation_weight,
                           double fixed_point, i64* scores, bool* is_protected) {
  const i64 cluster = get_thread_index();
  if (cluster >= n_clusters) return;
  const double prominence = dim * max_levels[cluster] - saddles[cluster];
  const bool is_counted = masses[cluster] >= min_mass && prominence < infinity<double>();
  const double score = clip_value(prominence, 0, max_prominence) +
      elongation_weight * max(elongations[cluster], 0.0);
  scores[cluster] = is_counted ? (i64)rint(fixed_point * score) : 0;
  scores[n_clusters + cluster] = is_counted;
  is_protected[cluster] = is_counted && prominence > min_prominence;
}
KERNEL(rate_peaks)

// Contract  Adds the scores of the counted peaks adjacent to each cluster to `totals`, which has
//           their shape. Negative scores wrap around, as two's complement.
// Mapping   One thread per edge.
__global__ void sum_adjacent_scores(const int* low, const int* high, i64 n_edges,
                                    const i64* scores, i64 n_clusters, i64* totals) {
  const i64 edge = get_thread_index();
  if (edge >= n_edges) return;
  for (i64 row = 0; row <= n_clusters; row += n_clusters) {
    const i64 a = row + low[edge], b = row + high[edge];
    if (scores[b]) atomicAdd((u64*)totals + a, (u64)scores[b]);
    if (scores[a]) atomicAdd((u64*)totals + b, (u64)scores[a]);
  }
}
KERNEL(sum_adjacent_scores)

// Contract  Clears is_protected unless the mean score of the peak, its adjacent peaks and
//           prior_count peaks of the overall mean exceeds min_mean. That mean has prior_score added
//           to its sum.
// Mapping   One thread per cluster.
__global__ void compare_adjacent_scores(const i64* scores, const i64* totals, i64 n_clusters,
                                     const i64* score_sum, const i64* count_sum, double prior_count,
                                     double prior_score, double min_mean, bool* is_protected) {
  const i64 cluster = get_thread_index();
  if (cluster >= n_clusters) return;
  const double overall = (*score_sum + prior_score) / (*count_sum + prior_count);
  const double total = scores[cluster] + totals[cluster] + prior_count * overall;
  is_protected[cluster] &= total / (1 + totals[n_clusters + cluster] + prior_count) > min_mean;
}
KERNEL(compare_adjacent_scores)
