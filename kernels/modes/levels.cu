// Level counting, recoding and row hashing.
#include "latent/histograms.cuh"

using i8 = signed char;

// Accumulate the weight of each value in each column.
// Contract  values (n_rows, n_columns). Value x of column s is counted at index start[s] + x - low
//           of counts (n_shards, total_levels), which starts at zero. If weights is null, every row
//           has weight 1.
// Mapping   Rows are distributed over workers; see latent/histograms.cuh.
// Cost      One read and one addition per value.
template <typename Value>
__global__ void count_levels(const Value* __restrict__ values, i64 n_rows, int n_columns, i64 low,
                             const int* __restrict__ start, const i64* __restrict__ weights,
                             int total_levels, int n_workers, int n_shards,
                             i64* __restrict__ counts) {
  const Worker worker(n_rows, n_workers, n_shards);
  i64* table = counts + worker.shard * total_levels;
  for (i64 row = worker.first_row; row < worker.stop_row; row += worker.row_step) {
    const i64 weight = weights ? weights[row] : 1;
    for (int column = 0; column < n_columns; ++column)
      worker.add_weight(table + start[column] + (values[row * n_columns + column] - low), weight);
  }
}
KERNEL(count_levels<u8>)
KERNEL(count_levels<i8>)
KERNEL(count_levels<short>)
KERNEL(count_levels<int>)
KERNEL(count_levels<i64>)

// Map a block of columns through a lookup table into the code matrix.
// Contract  values (n_rows, n_columns); value x of column s becomes lookup[start[s] + x - low], in
//           column target[s] of codes (n_rows, n_code_columns). Other columns are left alone.
// Mapping   One thread per row.
// Cost      One read, one look-up and one write per cell.
template <typename Value, typename Code>
__global__ void recode_block(const Value* __restrict__ values, i64 n_rows, int n_columns, i64 low,
                             const int* __restrict__ start, const Code* __restrict__ lookup,
                             const int* __restrict__ target, int n_code_columns,
                             Code* __restrict__ codes) {
  const i64 row = get_thread_index();
  if (row >= n_rows) return;
  for (int column = 0; column < n_columns; ++column)
    codes[row * n_code_columns + target[column]] =
        lookup[start[column] + (values[row * n_columns + column] - low)];
}
KERNEL(recode_block<u8, u8>)
KERNEL(recode_block<i8, u8>)
KERNEL(recode_block<short, u8>)
KERNEL(recode_block<int, u8>)
KERNEL(recode_block<i64, u8>)
KERNEL(recode_block<u8, int>)
KERNEL(recode_block<i8, int>)
KERNEL(recode_block<short, int>)
KERNEL(recode_block<int, int>)
KERNEL(recode_block<i64, int>)

// Hash each row by its content: the scrambled sum of its levels' keys, in [0, 2^63).
// Contract  codes (n_rows, n_columns); code x of column s has the key keys[start[s] + x].
// Mapping   One thread per row.
// Cost      One look-up per cell.
template <typename Code>
__global__ void hash_rows(const Code* __restrict__ codes, i64 n_rows, int n_columns,
                          const int* __restrict__ start, const u64* __restrict__ keys,
                          i64* __restrict__ hashes) {
  const i64 row = get_thread_index();
  if (row >= n_rows) return;
  u64 sum = 0x9E3779B97F4A7C15ull;
  for (int column = 0; column < n_columns; ++column)
    sum += keys[start[column] + codes[row * n_columns + column]];
  // SplitMix64 (Steele, Lea and Flood, 2014).
  sum = (sum ^ (sum >> 30)) * 0xBF58476D1CE4E5B9ull;
  sum = (sum ^ (sum >> 27)) * 0x94D049BB133111EBull;
  hashes[row] = (i64)((sum ^ (sum >> 31)) >> 1);
}
KERNEL(hash_rows<u8>)
KERNEL(hash_rows<int>)
