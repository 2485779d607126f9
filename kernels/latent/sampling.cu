#include "common.cuh"

// Find the total weight and the last row of each target hash.
// Contract  targets is sorted; those with hash >> shift == b are targets[buckets[b]] up to
//           targets[buckets[b + 1]]. totals starts at 0 and last_row at -1. Rows of weight 0 are
//           skipped.
// Mapping   One thread per row.
// Cost      A binary search of one bucket per row, and two atomics per match.
__global__ void find_hashes(const i64* __restrict__ hashes, int n_rows,
                            const i64* __restrict__ weights, const i64* __restrict__ targets,
                            const int* __restrict__ buckets, int shift, i64* totals,
                            int* last_row) {
  const i64 row = get_thread_index();
  if (row >= n_rows || (weights && weights[row] == 0)) return;
  const i64 hash = hashes[row];
  int first = buckets[hash >> shift], stop = buckets[(hash >> shift) + 1];
  while (first < stop) {
    const int middle = first + (stop - first) / 2;
    if (targets[middle] == hash) {
      atomicAdd((u64*)totals + middle,
                (u64)(weights ? weights[row] : 1));
      atomicMax(last_row + middle, (int)row);
      return;
    }
    if (targets[middle] < hash)
      first = middle + 1;
    else
      stop = middle;
  }
}
KERNEL(find_hashes)
