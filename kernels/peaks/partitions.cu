// Step 4 as published: each cell of the grid finds the cell that it extends toward.
#include "common.cuh"

// The first position after `from` at which `is_before` fails, found by galloping and bisection.
template <class IsBefore>
__device__ __forceinline__ i64 skip_while(i64 from, i64 end, IsBefore is_before) {
  i64 step = 1;
  for (; from + step < end && is_before(from + step); step *= 2) from += step;
  for (step /= 2; step > 0; step /= 2)
    if (from + step < end && is_before(from + step)) from += step;
  return from + 1;
}

// Cells are adjacent if no index differs by more than 1.
// Contract  indices (n_cells, dim) are sorted. targets (n_cells,) gets the fullest adjacent cell
//           that is fuller than the cell itself (the first on ties), or else the cell.
// Mapping   One thread per cell. It walks the sorted list as a trie, skipping each branch that
//           cannot be adjacent, so empty cells among the 3^dim around it cost nothing.
__global__ void find_fullest_adjacent(const i64* indices, const double* counts, i64 n_cells, int dim,
                                   int* targets) {
  const i64 cell = get_thread_index();
  if (cell >= n_cells) return;
  const i64* own = indices + cell * dim;
  i64 fullest = cell;
  for (i64 other = 0; other < n_cells;) {
    const i64* at = indices + other * dim;
    int n_matched = 0;
    while (n_matched < dim && at[n_matched] >= own[n_matched] - 1 &&
        at[n_matched] <= own[n_matched] + 1) ++n_matched;
    if (n_matched == dim) {
      if (counts[other] > counts[fullest]) fullest = other;
      ++other;
      continue;
    }
    const bool is_past = at[n_matched] > own[n_matched];
    other = skip_while(other, n_cells, [&](i64 later) {
      for (int column = 0; column < n_matched; ++column)
        if (indices[later * dim + column] != at[column]) return false;
      return is_past || indices[later * dim + n_matched] < own[n_matched] - 1;
    });
  }
  targets[cell] = (int)fullest;
}

KERNEL(find_fullest_adjacent)
