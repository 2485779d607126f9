// The last levels of the k-d order, in shared memory. Each would otherwise be a global sort.
#include "warp.cuh"

constexpr int SPAN_BITS = 12, SPAN_SIZE = 1 << SPAN_BITS;
constexpr int BLOCK_SIZE = 512;
constexpr int LEAF_BITS = 5;

// Contract  Reorders each span of SPAN_SIZE rows of (row_count, dim) so that every aligned run of
//           32, 64, ... rows is compact. Equal rows keep their order.
// Mapping   One block of BLOCK_SIZE threads per span, and one bitonic sort per level.
template <class T>
__global__ void __launch_bounds__(BLOCK_SIZE)
    order_spans(const T* rows, const int* origins, i64 row_count, int dim, T* ordered_rows, int* ordered_origins) {
  constexpr int ROWS_PER_THREAD = SPAN_SIZE / BLOCK_SIZE;
  __shared__ u32 keys[SPAN_SIZE];  // the coordinate's leading bits, then the position
  __shared__ u16 order[SPAN_SIZE];
  __shared__ int split_columns[SPAN_SIZE >> (LEAF_BITS + 1)];
  const i64 first = (i64)blockIdx.x * SPAN_SIZE;
  const int size = (int)min((i64)SPAN_SIZE, row_count - first), thread = threadIdx.x, lane = thread % WARP_SIZE;
  rows += first * dim;
  for (int position = thread; position < SPAN_SIZE; position += BLOCK_SIZE) order[position] = position;
  __syncthreads();

  for (int bits = SPAN_BITS; bits > LEAF_BITS; --bits) {
    if (size <= 1 << (bits - 1)) continue;
    // One warp per run picks the column with the widest range in a sample of 32 rows.
    for (int run = thread / WARP_SIZE; run << bits < size; run += BLOCK_SIZE / WARP_SIZE) {
      const int run_size = min(1 << bits, size - (run << bits));
      const T* sample = rows + order[(run << bits) + lane * run_size / WARP_SIZE] * dim;
      T widest_range = -1;
      int widest_column = 0;
      for (int column = 0; column < dim; ++column) {
        const T range = reduce_max(sample[column]) - reduce_min(sample[column]);
        if (range > widest_range) widest_range = range, widest_column = column;
      }
      if (lane == 0) split_columns[run] = widest_column;
    }
    __syncthreads();
    for (int position = thread; position < SPAN_SIZE; position += BLOCK_SIZE) {
      u32 key = 0xffffffffu;
      if (position < size) {
        // Relative to a row of the run, so that an offset costs no precision.
        const int start = position >> bits << bits, pivot = (start + min(start + (1 << bits), size)) / 2;
        const int column = split_columns[position >> bits];
        key = to_ordered_bits(rows[order[position] * dim + column] - rows[order[pivot] * dim + column]) >> (8 * sizeof(T) - 32);
      }
      keys[position] = key >> SPAN_BITS << SPAN_BITS | position;
    }
    __syncthreads();
    for (int half = 1; half < 1 << bits; half *= 2)
      for (int stride = half; stride; stride /= 2) {
#pragma unroll
        for (int i = 0; i < ROWS_PER_THREAD / 2; ++i) {
          const int pair = i * BLOCK_SIZE + thread, low = 2 * pair - (pair & (stride - 1));
          const int high = stride == half ? low ^ (2 * half - 1) : low + stride;
          const u32 low_key = keys[low], high_key = keys[high];
          keys[low] = min(low_key, high_key), keys[high] = max(low_key, high_key);
        }
        // Up to a stride of 32, a warp's pairs stay inside its own 64 keys.
        if ((stride == 1 ? 2 * half : stride) > WARP_SIZE) __syncthreads();
        else __syncwarp();
      }
    __syncthreads();
    u16 moved[ROWS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i) moved[i] = order[keys[i * BLOCK_SIZE + thread] % SPAN_SIZE];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i) order[i * BLOCK_SIZE + thread] = moved[i];
    __syncthreads();
  }

  for (int position = thread; position < size; position += BLOCK_SIZE)
    ordered_origins[first + position] = origins[first + order[position]];
  for (int entry = thread; entry < size * dim; entry += BLOCK_SIZE)
    ordered_rows[first * dim + entry] = rows[order[entry / dim] * dim + entry % dim];
}

KERNEL(order_spans<float>)
KERNEL(order_spans<double>)
