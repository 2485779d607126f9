// Exact k nearest neighbors in high dimensions, filtered on tensor cores (sm_80 and later).
//
// Points are rounded to float16. filter_pairs multiplies tiles and appends only the pairs that pass
// a per-row threshold, so no distance matrix is stored. update_thresholds tightens the thresholds
// between rounds. rank_candidates.cu ranks the remaining candidates by direct differences.
#include "candidates.cuh"
#include "ptx.cuh"

constexpr int WARP_TILE = 64;      // rows and columns of one warp's accumulators
constexpr int TILE_COLUMNS = 128;  // points on the column side of one block's tile
constexpr int QUEUE_CAPACITY = 96;
constexpr int QUEUE_FLUSH_SIZE = 32;

// Contract  Row r of `rounded` (padded_rows, padded_dim) is float16((points[order[r]] - center) * scale),
//           zero in the padding. Initializes the filters to accept every pair, and none for padding, and
//           sets `counts` (padded_rows), if given, to 0.
// Mapping   One warp per row.
template <class T>
__global__ void round_points(const T* points, const int* order, int row_count, int padded_rows, int dim,
                             int padded_dim, const double* center, double scale, u16* rounded,
                             u64* filter_words, int* counts) {
  RowFilter* filters = (RowFilter*)filter_words;
  const i64 row = get_thread_index() / WARP_SIZE;
  const int lane = threadIdx.x % WARP_SIZE;
  if (row >= padded_rows) return;
  float norm = 0;
  for (int column = lane; column < padded_dim; column += WARP_SIZE) {
    u16 bits = 0;
    if (row < row_count && column < dim)
      bits = round_to_half((float)((points[(i64)order[row] * dim + column] - center[column]) * scale));
    rounded[row * padded_dim + column] = bits;
    norm += widen_half(bits) * widen_half(bits);
  }
  norm = reduce_sum(norm);
  if (lane > 0) return;
  if (counts) counts[row] = 0;
  filters[row] = row < row_count ? RowFilter{norm / 2, -infinity<float>()} : RowFilter{infinity<float>(), infinity<float>()};
}

struct CandidateLists {
  const RowFilter* row_filters;
  Candidate* candidates;
  int* counts;
  int capacity, row_count, column_count;

  // `score` is dot(row, index) - half_norm[index]. An overflowing list only counts.
  __device__ __forceinline__ void append(int row, int index, float score) const {
    if (row >= row_count || index >= column_count) return;
    const float squared_distance = fabsf(fmaxf(2 * (row_filters[row].half_norm - score), 0));  // never -0
    const int slot = atomicAdd(counts + row, 1);
    if (slot < capacity) candidates[(i64)row * capacity + slot] = {squared_distance, index};
  }
};

// Hits wait here, so that a warp pays the latency of the global atomics once for many of them.
struct HitQueue {
  int size;
  int rows[QUEUE_CAPACITY], indices[QUEUE_CAPACITY];
  float scores[QUEUE_CAPACITY];
};

// Not inlined: the epilogue has 256 call sites.
__device__ __noinline__ void push_hit(HitQueue* queue, const CandidateLists* lists, int row, int index, float score) {
  const int slot = atomicAdd(&queue->size, 1);
  if (slot >= QUEUE_CAPACITY) return lists->append(row, index, score);
  queue->rows[slot] = row, queue->indices[slot] = index, queue->scores[slot] = score;
}

__device__ __forceinline__ void flush_hits(HitQueue* queue, const CandidateLists* lists, int min_size) {
  __syncwarp();
  const int size = min(queue->size, QUEUE_CAPACITY), lane = threadIdx.x % WARP_SIZE;
  if (size >= min_size) {
    for (int slot = lane; slot < size; slot += WARP_SIZE)
      lists->append(queue->rows[slot], queue->indices[slot], queue->scores[slot]);
    __syncwarp();
    if (lane == 0) queue->size = 0;
  }
  __syncwarp();
}

// The SIZE rows or columns of a tile that one thread holds; get_offset(i) is the i-th's position in the tile.
template <int SIZE, class GetOffset>
struct TileSide {
  const RowFilter* filters;
  int first_index;
  GetOffset get_offset;
};

// Queues each source that passes a target's cutoff. Hits are rare, so the first pass has no branch.
template <int TARGETS, int SOURCES, class A, class B, class GetDot>
__device__ __forceinline__ void collect_hits(const TileSide<TARGETS, A>& targets, const TileSide<SOURCES, B>& sources,
                                             GetDot get_dot, HitQueue* queue, const CandidateLists* lists) {
  u32 hit_mask = 0;
#pragma unroll
  for (int t = 0; t < TARGETS; ++t) {
    float best_score = -infinity<float>();
#pragma unroll
    for (int s = 0; s < SOURCES; ++s)
      best_score = fmaxf(best_score, get_dot(t, s) - sources.filters[sources.get_offset(s)].half_norm);
    hit_mask |= (u32)(best_score >= targets.filters[targets.get_offset(t)].cutoff) << t;
  }
  if (!hit_mask) return;
  // Reloaded as volatile, or the compiler would keep the first pass's 128 scores in registers.
  float half_norms[SOURCES];
#pragma unroll
  for (int s = 0; s < SOURCES; ++s) half_norms[s] = ((const volatile RowFilter*)sources.filters)[sources.get_offset(s)].half_norm;
#pragma unroll
  for (int t = 0; t < TARGETS; ++t) {
    if (!(hit_mask >> t & 1)) continue;
    const float cutoff = targets.filters[targets.get_offset(t)].cutoff;
#pragma unroll
    for (int s = 0; s < SOURCES; ++s)
      if (const float score = get_dot(t, s) - half_norms[s]; score >= cutoff)
        push_hit(queue, lists, targets.first_index + targets.get_offset(t), sources.first_index + sources.get_offset(s), score);
  }
}

// The byte offset of a 16-byte segment in a stage. The XOR keeps ldmatrix free of bank conflicts.
template <int CHUNK>
__device__ __forceinline__ u32 get_swizzled_offset(int row, int segment) {
  return row * CHUNK * 2 + (segment ^ (CHUNK == 64 ? row & 7 : (row >> 1) & 3)) * 16;
}

// Contract  Tests each row against the columns of tile steps [first_step, end_step). In a self-join, step s
//           of row block b is column tile (b * TILE_ROWS / 128 + s) mod column_tile_count, and pairs
//           off the diagonal block are tested in both directions. Otherwise step s is tile s.
// Mapping   TILE_ROWS threads per block; each warp accumulates 64 x 64 dot products. split_count
//           blocks share a row block and interleave its steps, which keeps the working set in L2.
// Cost      2 * padded_dim operations per pair on the tensor cores, and four on the CUDA cores.
template <int TILE_ROWS, int CHUNK, int STAGES>
__global__ void __launch_bounds__(TILE_ROWS, 256 / TILE_ROWS)
    filter_pairs(const u16* rows, const u16* columns, int padded_dim, const u64* row_filter_words,
                 const u64* column_filters, int row_count, int column_count, int column_tile_count,
                 int is_self_join, int first_step, int end_step, int split_count, u64* candidates,
                 int* counts, int capacity) {
  constexpr int SEGMENTS = CHUNK / 8, ROWS_PER_PASS = TILE_ROWS / SEGMENTS;
  constexpr int ROW_BYTES = TILE_ROWS * CHUNK * 2, COLUMN_BYTES = TILE_COLUMNS * CHUNK * 2;
  constexpr int STAGE_BYTES = ROW_BYTES + COLUMN_BYTES + TILE_COLUMNS * sizeof(RowFilter);
  DYNAMIC_SHARED(stages);  // STAGES * STAGE_BYTES
  __shared__ RowFilter own_filters[TILE_ROWS];
  __shared__ HitQueue queues[TILE_ROWS / WARP_SIZE];
  __shared__ CandidateLists lists;

  const RowFilter* row_filters = (const RowFilter*)row_filter_words;
  const int thread = threadIdx.x, lane = thread % WARP_SIZE, warp = thread / WARP_SIZE;
  const int warp_row = warp / 2 * WARP_TILE, warp_column = warp % 2 * WARP_TILE;
  const int first_row = blockIdx.x / split_count * TILE_ROWS;
  const int own_first_step = first_step + blockIdx.x % split_count;
  const int chunk_count = padded_dim / CHUNK;
  own_filters[thread] = row_filters[first_row + thread];
  if (lane == 0) queues[warp].size = 0;
  if (thread == 0) lists = {row_filters, (Candidate*)candidates, counts, capacity, row_count, column_count};

  const auto get_first_column = [&](int step) {
    const int tile = is_self_join ? first_row / TILE_COLUMNS + step : step;
    return (tile < column_tile_count ? tile : tile - column_tile_count) * TILE_COLUMNS;
  };

  // The copies run STAGES - 1 chunks ahead of the products, across tile boundaries.
  const u32 base = get_shared_address(stages);
  const int copy_row = thread / SEGMENTS, copy_segment = thread % SEGMENTS;
  const u32 copy_offset = get_swizzled_offset<CHUNK>(copy_row, copy_segment);
  int copy_step = own_first_step, copy_chunk = 0, copy_stage = 0;
  const auto copy_next_chunk = [&] {
    if (copy_step < end_step) {
      const int first_column = get_first_column(copy_step), offset = copy_chunk * CHUNK + copy_segment * 8;
      const u32 stage = base + copy_stage * STAGE_BYTES;
      const u16* row_source = rows + (i64)(first_row + copy_row) * padded_dim + offset;
      const u16* column_source = columns + (i64)(first_column + copy_row) * padded_dim + offset;
#pragma unroll
      for (int row = 0; row < TILE_ROWS; row += ROWS_PER_PASS)
        copy_async_16(stage + copy_offset + row * CHUNK * 2, row_source + row * padded_dim);
#pragma unroll
      for (int row = 0; row < TILE_COLUMNS; row += ROWS_PER_PASS)
        copy_async_16(stage + ROW_BYTES + copy_offset + row * CHUNK * 2, column_source + row * padded_dim);
      if (++copy_chunk == chunk_count) {
        if (thread < TILE_COLUMNS / 2)
          copy_async_16(stage + ROW_BYTES + COLUMN_BYTES + thread * 16, column_filters + first_column + 2 * thread);
        copy_chunk = 0, copy_step += split_count;
      }
      copy_stage = copy_stage + 1 == STAGES ? 0 : copy_stage + 1;
    }
    commit_copies();
  };
  for (int stage = 0; stage < STAGES - 1; ++stage) copy_next_chunk();

  int stage_index = STAGES - 1;
  for (int step = own_first_step; step < end_step; step += split_count) {
    float dots[4][8][4] = {};
    for (int chunk = 0; chunk < chunk_count; ++chunk) {
      wait_for_copies<STAGES - 2>();
      __syncthreads();
      stage_index = stage_index + 1 == STAGES ? 0 : stage_index + 1;
      const u32 stage = base + stage_index * STAGE_BYTES;
#pragma unroll
      for (int slice = 0; slice < CHUNK / 16; ++slice) {
        u32 a[4][4], b[4][4];
        const u32 a_address = stage + get_swizzled_offset<CHUNK>(warp_row + lane % 16, 2 * slice + lane / 16);
        const u32 b_address = stage + ROW_BYTES +
            get_swizzled_offset<CHUNK>(warp_column + lane % 8 + lane / 16 * 8, 2 * slice + lane / 8 % 2);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          load_fragments(a[i], a_address + i * 16 * CHUNK * 2);
          load_fragments(b[i], b_address + i * 16 * CHUNK * 2);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
#pragma unroll
          for (int j = 0; j < 8; ++j) multiply_accumulate(dots[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        if (slice == 0) copy_next_chunk();
      }
    }

    // The epilogue. A thread holds 8 rows, 8 apart, by 16 columns, in adjacent pairs that are 8 apart.
    const auto get_row = [&](int r) { return warp_row + lane / 4 + 8 * r; };
    const auto get_column = [&](int c) { return warp_column + lane % 4 * 2 + c / 2 * 8 + c % 2; };
    const auto get_dot = [&](int r, int c) { return dots[r / 2][c / 2][r % 2 * 2 + c % 2]; };
    const TileSide<8, decltype(get_row)> row_side{own_filters, first_row, get_row};
    const TileSide<16, decltype(get_column)> column_side{
        (const RowFilter*)(stages + stage_index * STAGE_BYTES + ROW_BYTES + COLUMN_BYTES), get_first_column(step), get_column};
    collect_hits(row_side, column_side, get_dot, queues + warp, &lists);
    if (is_self_join && step >= TILE_ROWS / TILE_COLUMNS)
      collect_hits(column_side, row_side, [&](int c, int r) { return get_dot(r, c); }, queues + warp, &lists);
    flush_hits(queues + warp, &lists, step + split_count < end_step ? QUEUE_FLUSH_SIZE : 1);
  }
}

// The largest computed squared distance that one of the true k nearest neighbors can have, given
// the k-th smallest computed one. With a the rounded point's norm and D a distance from it:
//   rounding to float16 moves a point x by at most HALF_ROUNDOFF * |x| + underflow;
//   the other point's norm is at most a + D, so the float32 sums err by at most roundoff * (3 a^2 + 2 D^2);
//   `roundoff` allows each addition two units in the last place, as the tensor cores truncate;
//   the final ranking, if it sums in float32, moves a distance by at most RANK_ROUNDOFF * D.
__device__ __forceinline__ float compute_threshold(float kth_squared, float half_norm, int padded_dim) {
  constexpr float HALF_ROUNDOFF = 0x1.01p-11f, RANK_ROUNDOFF = 0x1p-18f, SAFETY_FACTOR = 1 + 0x1p-18f;
  const float roundoff = (padded_dim + 16) * 0x1p-22f, underflow = sqrtf(padded_dim) * 0x1p-24f;
  const float sum_error = 6 * roundoff * half_norm;
  const float shift = 2 * HALF_ROUNDOFF * sqrtf(2 * half_norm) + 2 * underflow;
  const float true_bound = sqrtf((kth_squared + sum_error) / (1 - 2 * roundoff)) * (1 + HALF_ROUNDOFF) + shift;
  const float rounded_bound = (true_bound * (1 + RANK_ROUNDOFF) + shift) / (1 - HALF_ROUNDOFF);
  return (rounded_bound * rounded_bound * (1 + 2 * roundoff) + sum_error) * SAFETY_FACTOR;
}

// Contract  Tightens each row's cutoff from its k-th candidate and drops the candidates beyond it.
//           A row whose list overflowed keeps a count above CAPACITY and accepts nothing more: the
//           caller must search it another way. `clears_lists` keeps the cutoff and drops every candidate.
// Mapping   One warp per row; the k-th value is found by bisection on its bits.
template <int CAPACITY>
__global__ void update_thresholds(u64* candidates, int* counts, u64* filter_words, int row_count, int k, int padded_dim,
                                  int clears_lists) {
  RowFilter* filters = (RowFilter*)filter_words;
  constexpr int PER_LANE = CAPACITY / WARP_SIZE;
  const i64 row = get_thread_index() / WARP_SIZE;
  const int lane = threadIdx.x % WARP_SIZE;
  if (row >= row_count) return;
  const int count = counts[row];
  if (count > CAPACITY && lane == 0) filters[row].cutoff = infinity<float>();
  if (count > CAPACITY || count < k) return;

  Candidate* list = (Candidate*)candidates + row * CAPACITY;
  Candidate own[PER_LANE];
#pragma unroll
  for (int i = 0; i < PER_LANE; ++i)
    own[i] = i * WARP_SIZE + lane < count ? list[i * WARP_SIZE + lane] : Candidate{infinity<float>(), 0};
  // The lowest 8 bits stay set, which rounds the k-th value up by at most 2^-15.
  u32 kth_bits = 0x7fffffff;
  for (u32 bit = 1u << 30; bit >= 1u << 8; bit >>= 1) {
    int within_count = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) within_count += __float_as_uint(own[i].squared_distance) <= (kth_bits ^ bit);
    if (__reduce_add_sync(FULL_MASK, within_count) >= k) kth_bits ^= bit;
  }
  const float half_norm = filters[row].half_norm;
  const float threshold = compute_threshold(__uint_as_float(kth_bits), half_norm, padded_dim);

  int kept_count = 0;
#pragma unroll
  for (int i = 0; i < PER_LANE; ++i) {
    const bool is_kept = own[i].squared_distance <= threshold;
    const u32 kept_mask = __ballot_sync(FULL_MASK, is_kept);
    if (is_kept) list[kept_count + __popc(kept_mask & ((1u << lane) - 1))] = own[i];
    kept_count += __popc(kept_mask);
  }
  if (lane > 0) return;
  counts[row] = clears_lists ? 0 : kept_count;
  filters[row].cutoff = fmaxf(filters[row].cutoff, half_norm - threshold / 2);
}

KERNEL(round_points<float>)
KERNEL(round_points<double>)
KERNEL(filter_pairs<128, 64, 3>)
KERNEL(filter_pairs<256, 64, 3>)
KERNEL(filter_pairs<128, 32, 4>)
KERNEL(update_thresholds<128>)
KERNEL(update_thresholds<256>)
KERNEL(update_thresholds<512>)
