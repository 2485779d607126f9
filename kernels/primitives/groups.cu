// Reductions over groups of rows, in an order that no thread count or device changes.
// values is (n, width); group g owns the rows order[starts[g] .. starts[g + 1]).
#include "primitives/atomics.cuh"
#include "primitives/bisection.cuh"

enum Reduction { SUM = 0, MAXIMUM = 1 };

__device__ __forceinline__ double get_identity(int reduction) {
  return reduction == SUM ? 0.0 : -infinity<double>();
}
__device__ __forceinline__ double combine_values(int reduction, double a, double b) {
  return reduction == SUM ? a + b : max(a, b);
}

template <class T>
__device__ __forceinline__ double reduce_span(const T* column, int width, const int* order,
                                              i64 first, i64 last, int reduction) {
  double total = get_identity(reduction);
  for (i64 position = first; position < last; ++position)
    total = combine_values(reduction, total, column[(i64)order[position] * width]);
  return total;
}

// Contract  partials (n / chunk, width) gets the reduction of each aligned chunk of positions
//           that lies in one group. The other chunks are left unset.
// Mapping   One thread per chunk and column.
template <class T>
__global__ void reduce_chunks(const T* values, int width, const int* labels, const int* order,
                              i64 n_chunks, int chunk, int reduction, double* partials) {
  const i64 cell = get_thread_index();
  if (cell >= n_chunks * width) return;
  const i64 first = cell / width * chunk;
  if (labels[order[first]] != labels[order[first + chunk - 1]]) return;
  partials[cell] = reduce_span(values + cell % width, width, order, first, first + chunk, reduction);
}

// Contract  out (n_groups, width) gets each group's reduction.
// Mapping   One thread per group and column.
// Cost      At most 2 * chunk + size / chunk steps a thread.
template <class T>
__global__ void reduce_groups(const T* values, int width, const int* order, const i64* starts,
                              i64 n_groups, const double* partials, int chunk, int reduction,
                              double* out) {
  const i64 cell = get_thread_index();
  if (cell >= n_groups * width) return;
  const i64 group = cell / width, column = cell - group * width;
  const i64 first = starts[group], last = starts[group + 1];
  i64 position = last - first < chunk ? last : (first + chunk - 1) / chunk * chunk;
  double total = reduce_span(values + column, width, order, first, position, reduction);
  for (; position + chunk <= last; position += chunk)
    total = combine_values(reduction, total, partials[position / chunk * width + column]);
  out[cell] =
      combine_values(reduction, total, reduce_span(values + column, width, order, position, last,
          reduction));
}

// Contract  out (n_groups) is raised to the largest of the values that have each label, among those
//           that are selected (null: all).
// Mapping   One thread per value.
__global__ void raise_maxima(const int* labels, const double* values, const bool* is_selected,
                             i64 n, double* out) {
  const i64 i = get_thread_index();
  if (i < n && (!is_selected || is_selected[i])) update_maximum(out + labels[i], values[i]);
}

// Contract  Sets is_present[label] for the label of each row whose mask equals `value`.
// Mapping   One thread per row.
__global__ void flag_labels(const int* labels, const bool* mask, bool value, i64 n,
                            bool* is_present) {
  const i64 row = get_thread_index();
  if (row < n && mask[row] == value && !is_present[labels[row]]) is_present[labels[row]] = true;
}
KERNEL(flag_labels)

// Contract  keys (n,) gets each row's label less first_label, above 32 bits of row index.
// Mapping   One thread per row.
__global__ void pack_labels(const int* labels, i64 n, int first_label, u64* keys) {
  const i64 row = get_thread_index();
  if (row < n) keys[row] = (u64)(labels[row] - first_label) << 32 | row;
}
KERNEL(pack_labels)

// Contract  From the sorted keys of pack_labels, writes order (n,) and starts (n_groups + 1,).
// Mapping   One thread per position and per entry of `starts`, for which it bisects.
__global__ void unpack_groups(const u64* keys, i64 n, i64 n_groups, int* order, i64* starts) {
  const i64 position = get_thread_index();
  if (position < n) order[position] = (int)(u32)keys[position];
  if (position <= n_groups) starts[position] = find_lower_bound(keys, 0, n, (u64)position << 32);
}
KERNEL(unpack_groups)

// Contract  Writes each group's first row (-1 if it is empty) and its size.
// Mapping   One thread per group.
__global__ void measure_groups(const int* order, const i64* starts, i64 n_groups, int* first_rows,
                               double* sizes) {
  const i64 group = get_thread_index();
  if (group >= n_groups) return;
  first_rows[group] = starts[group] < starts[group + 1] ? order[starts[group]] : -1;
  sizes[group] = (double)(starts[group + 1] - starts[group]);
}
KERNEL(measure_groups)

constexpr int MAX_BINS = 129;  // the columns of the widest neighbor list, and one more

// Contract  Adds to counts (n_bins,) how many of `values`, all in 0..n_bins-1, equal each bin.
// Mapping   One thread per `run` values, counted privately so that few atomics are needed.
__global__ void count_small_values(const int* values, i64 n, int run, int n_bins, int* counts) {
  const i64 first = get_thread_index() * run;
  if (first >= n) return;
  u16 own_counts[MAX_BINS];
  for (int bin = 0; bin < n_bins; ++bin) own_counts[bin] = 0;
  for (i64 position = first; position < min(first + run, n); ++position)
    ++own_counts[values[position]];
  for (int bin = 0; bin < n_bins; ++bin)
    if (own_counts[bin]) atomicAdd(counts + bin, (int)own_counts[bin]);
}
KERNEL(count_small_values)

KERNEL(raise_maxima)
KERNEL(reduce_chunks<float>)
KERNEL(reduce_chunks<double>)
KERNEL(reduce_groups<float>)
KERNEL(reduce_groups<double>)
