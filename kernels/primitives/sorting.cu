// Stable lexicographic sorting of rows: a library sort of packed prefixes. Rows whose prefixes tie
// are then sorted by insertion if they are few, and by merging if not. Rows are (n, width), C order, with no NaN.
#include "primitives/bisection.cuh"

enum Step : u8 { SORTED = 0, SAME_PREFIX = 1, OUT_OF_ORDER = 2 };
constexpr int SHORT_TIE = 16;   // the most rows that one thread sorts by insertion
constexpr int LOOK_AHEAD = 24;  // positions; enough to cover the host's memory latency

// The row's leading 64 bits, in an order-preserving form. Integers come less their minimum and
// shifted left, so that small ranges fit in the prefix.
__device__ __forceinline__ u64 get_leading_bits(const float* row, int width, u64, int) {
  return (u64)to_ordered_bits(row[0]) << 32 | (width > 1 ? to_ordered_bits(row[1]) : 0);
}
__device__ __forceinline__ u64 get_leading_bits(const double* row, int, u64, int) {
  return to_ordered_bits(row[0]);
}
template <class Int>
__device__ __forceinline__ u64 get_leading_bits(const Int* row, int, u64 minimum, int shift) {
  return ((u64)row[0] - minimum) << shift;
}

// Negative, zero or positive as row a sorts before, with or after row b.
template <class T>
__device__ __forceinline__ int compare_rows(const T* rows, int width, i64 a, i64 b) {
  for (int column = 0; column < width; ++column) {
    const T left = rows[a * width + column], right = rows[b * width + column];
    if (left != right) return left < right ? -1 : 1;
  }
  return 0;
}

// Contract  keys[i] holds row i's prefix above, and i itself in, the lowest index_bits bits.
// Mapping   One thread per row.
template <class T>
__global__ void pack_prefixes(const T* rows, i64 n, int width, u64 minimum, int shift,
                              int index_bits, u64* keys) {
  const i64 i = get_thread_index();
  if (i >= n) return;
  keys[i] = get_leading_bits(rows + i * width, width, minimum, shift) >> index_bits << index_bits | i;
}

// Contract  From sorted keys, the row at each position. Given `steps`, short ties are put in order,
//           and each position of a long one but its first gets the Step from the position before.
// Mapping   One thread per position; a short tie's first does the sorting. Rows are read only
//           where prefixes tie.
template <class T>
__global__ void unpack_prefixes(const T* rows, i64 n, int width, const u64* keys, int index_bits,
                                int* order, u8* steps) {
  const i64 position = get_thread_index();
  if (position >= n) return;
  const u64 index_mask = (1ull << index_bits) - 1;
  const auto get_row = [&](i64 position) { return (int)(keys[position] & index_mask); };
  const auto has_tie = [&](i64 other) {
    return other >= 0 && other < n && !((keys[position] ^ keys[other]) >> index_bits);
  };
  if (!steps) {
    order[position] = get_row(position);
    return;
  }
  if (position + LOOK_AHEAD + 1 < n) {
    const u64* upcoming = keys + position + LOOK_AHEAD;
    const bool will_tie = !(min(upcoming[0] ^ upcoming[-1], upcoming[0] ^ upcoming[1]) >> index_bits);
    prefetch(rows + (will_tie ? (i64)get_row(position + LOOK_AHEAD) * width : 0));
  }
  i64 first = has_tie(position - SHORT_TIE) ? position - SHORT_TIE : position;
  while (position - first < SHORT_TIE && has_tie(first - 1)) --first;
  steps[position] = SORTED;
  if (has_tie(first + SHORT_TIE)) {
    order[position] = get_row(position);
    if (position == first) return;
    const bool is_descending = compare_rows(rows, width, get_row(position - 1), get_row(position)) > 0;
    steps[position] = is_descending ? OUT_OF_ORDER : SAME_PREFIX;
  } else if (position == first) {
    for (i64 next = first; has_tie(next); ++next) {
      i64 index = next;
      for (; index > first && compare_rows(rows, width, order[index - 1], get_row(next)) > 0; --index)
        order[index] = order[index - 1];
      order[index] = get_row(next);
    }
  }
}

// One pass of a merge sort (the merge path of Green, McColl and Bader, 2012).
// Contract  `from` lists rows in sorted runs of `run`; `to` gets sorted runs of twice that. `batch`
//           is a power of two, at most 2 * run.
// Mapping   One thread per `batch` outputs: it bisects for its start, then merges.
// Cost      batch + log2(run) row comparisons a thread.
template <class T>
__global__ void merge_runs(const T* rows, int width, const int* from, i64 n, i64 run, int batch,
                           int* to) {
  const i64 first = get_thread_index() * batch;
  if (first >= n) return;
  const i64 start = first & ~(2 * run - 1), middle = min(start + run, n);
  const i64 end = min(middle + run, n), n_before = first - start;
  i64 low = max((i64)0, n_before - (end - middle)), high = min(n_before, middle - start);
  while (low < high) {
    const i64 n_left = (low + high) / 2;
    const int left = from[start + n_left], right = from[middle + n_before - n_left - 1];
    if (compare_rows(rows, width, left, right) <= 0) low = n_left + 1;
    else high = n_left;
  }
  i64 left = start + low, right = middle + n_before - low;
  for (i64 position = first; position < min(first + batch, end); ++position) {
    const bool take_left =
        right == end || (left < middle && compare_rows(rows, width, from[left], from[right]) <= 0);
    to[position] = from[take_left ? left++ : right++];
  }
}

// Contract  sorted[at] = rows[order[at]], and is_first[at] where it differs from the row before.
// Mapping   One thread per position.
template <class T>
__global__ void gather_sorted_rows(const T* rows, i64 n, int width, const int* order, T* sorted,
                                   int* is_first) {
  const i64 position = get_thread_index();
  if (position >= n) return;
  if (position + LOOK_AHEAD < n) prefetch(rows + (i64)order[position + LOOK_AHEAD] * width);
  // Adding zero turns -0.0 into 0.0, so that it does not matter which copy of a row is kept.
  for (int column = 0; column < width; ++column)
    sorted[position * width + column] = rows[(i64)order[position] * width + column] + (T)0;
  is_first[position] =
      position == 0 || compare_rows(rows, width, order[position - 1], order[position]) != 0;
}

// Contract  run_counts is the inclusive scan of is_first. Writes each input row's run to inverse
//           (n,), each run's first position and then n to starts, and each run's row to `distinct`
//           unless that is null.
// Mapping   One thread per position.
template <class T>
__global__ void collapse_sorted_rows(const T* sorted, i64 n, int width, const int* order,
                                     const int* run_counts, int* inverse, i64* starts, T* distinct) {
  const i64 position = get_thread_index();
  if (position >= n) return;
  const i64 run = run_counts[position] - 1;
  inverse[order[position]] = (int)run;
  if (position == n - 1) starts[run + 1] = n;
  if (position && run_counts[position - 1] > run) return;
  starts[run] = position;
  for (int column = 0; distinct && column < width; ++column)
    distinct[run * width + column] = sorted[position * width + column];
}

// Contract  is_first (n,) gets 1 where the sorted keys differ from the one before.
// Mapping   One thread per key.
__global__ void mark_key_runs(const i64* keys, i64 n, int* is_first) {
  const i64 position = get_thread_index();
  if (position < n) is_first[position] = position == 0 || keys[position - 1] != keys[position];
}
KERNEL(mark_key_runs)

// Contract  run_counts is the inclusive scan of is_first. Writes each run's key and length.
// Mapping   One thread per run, which bisects for its two ends.
__global__ void measure_key_runs(const i64* keys, const int* run_counts, i64 n, int n_runs,
                                 i64* distinct, i64* lengths) {
  const i64 run = get_thread_index();
  if (run >= n_runs) return;
  const i64 first = find_lower_bound(run_counts, 0, n, (int)run + 1);
  distinct[run] = keys[first];
  lengths[run] = find_lower_bound(run_counts, 0, n, (int)run + 2) - first;
}
KERNEL(measure_key_runs)

// Contract  ranks[order[at]] = at, for a permutation `order` (n,).
// Mapping   One thread per position.
__global__ void invert_permutation(const int* order, i64 n, int* ranks) {
  const i64 position = get_thread_index();
  if (position < n) ranks[order[position]] = (int)position;
}
KERNEL(invert_permutation)

#define SORTING_KERNELS(T)   \
  KERNEL(pack_prefixes<T>)   \
  KERNEL(unpack_prefixes<T>) \
  KERNEL(merge_runs<T>)      \
  KERNEL(gather_sorted_rows<T>) \
  KERNEL(collapse_sorted_rows<T>)
SORTING_KERNELS(float)
SORTING_KERNELS(double)
SORTING_KERNELS(int)
SORTING_KERNELS(i64)
SORTING_KERNELS(u64)
