// What a density estimate reads from the neighbor lists, which are (n, stride) in C order.
#include "primitives/density.cuh"

// Contract  out (n,) gets factor * log radius + log(weights) / weight_divisor, where `weights`
//           may be null.
// Mapping   One thread per list.
template <class T>
__global__ void compute_log_radii(const T* distances, i64 n, int stride, int k, double min_length,
                                  double factor, const double* weights, double weight_divisor,
                                  double* out) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  const double scaled = factor * log(max(compute_mean(distances + point * stride, k), min_length));
  out[point] = weights ? scaled + log(weights[point]) / weight_divisor : scaled;
}

// Contract  sums (n,) gets the sum of log(last distance / distance) over each list of k.
// Mapping   One thread per list.
template <class T>
__global__ void sum_log_ratios(const T* distances, i64 n, int k, double min_length, double* sums) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  const T* list = distances + point * k;
  const double log_last = log(max((double)list[k - 1], min_length));
  double total = 0;
  for (int column = 0; column < k - 1; ++column)
    total += log_last - log(max((double)list[column], min_length));
  sums[point] = total;
}

// Contract  Of the weights of a point and of its first k neighbors, totals (n,) gets the sum and
//           medians (n,) the lower median.
// Mapping   One thread per point.
// Cost      At most (k + 1)^2 loads a point, most of them cached.
__global__ void summarize_weights(const double* weights, const int* neighbors, i64 n, int stride,
                                    int k, double* totals, double* medians) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  const auto weight = [&](int member) {
    return weights[member ? neighbors[point * stride + member - 1] : point];
  };
  double total = 0, median = infinity<double>();
  for (int member = 0; member <= k; ++member) {
    const double candidate = weight(member);
    total += candidate;
    if (candidate >= median) continue;
    int n_at_most = 0;
    for (int other = 0; other <= k; ++other) n_at_most += weight(other) <= candidate;
    if (n_at_most > k / 2) median = candidate;
  }
  totals[point] = total;
  medians[point] = median;
}

// Contract  minima (n,) gets the minimum of `values` over each point and its first k neighbors.
// Mapping   One thread per point.
__global__ void find_local_minimum(const int* values, const int* neighbors, i64 n, int stride, int k,
                             int* minima) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  int found = values[point];
  for (int column = 0; column < k; ++column)
    found = min(found, values[neighbors[point * stride + column]]);
  minima[point] = found;
}

KERNEL(find_local_minimum)
KERNEL(compute_log_radii<float>)
KERNEL(compute_log_radii<double>)
KERNEL(sum_log_ratios<float>)
KERNEL(sum_log_ratios<double>)
KERNEL(summarize_weights)
