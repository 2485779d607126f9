// Exact k nearest neighbors in low dimensions: one warp traverses the tree for 32 adjacent queries.
//
// Points are in k-d order. A leaf is 32 consecutive points and a node is 32 consecutive boxes, so
// one lane tests one child. Each lane keeps its query's neighbors sorted in registers.
#include "warp.cuh"

constexpr int WARPS_PER_BLOCK = 2;
constexpr int MAX_LEVELS = 7;  // 32^7 > 2^31 points
constexpr int BATCH = 16;      // candidates that a lane buffers between merges
constexpr u32 VISITED = 0xffffffffu;

// (squared distance, id), compared in that order. Non-negative floats compare as their bits do.
template <class T>
struct Key;

template <>
struct Key<float> {
  u64 bits;
  static __device__ __forceinline__ Key create(float square, int id) { return {(u64)__float_as_uint(square) << 32 | (u32)id}; }
  __device__ __forceinline__ float get_square() const { return __uint_as_float(bits >> 32); }
  __device__ __forceinline__ int get_id() const { return (int)bits; }
  __device__ __forceinline__ bool operator<(Key other) const { return bits < other.bits; }
};

template <>
struct Key<double> {
  u32 high, low, id;
  static __device__ __forceinline__ Key create(double square, int id) {
    return {(u32)__double2hiint(square), (u32)__double2loint(square), (u32)id};
  }
  __device__ __forceinline__ double get_square() const { return __hiloint2double(high, low); }
  __device__ __forceinline__ int get_id() const { return id; }
  __device__ __forceinline__ bool operator<(Key other) const {
    const u64 own = (u64)high << 32 | low, theirs = (u64)other.high << 32 | other.low;
    return (own < theirs) | ((own == theirs) & (id < other.id));
  }
};

// The leading 32 bits of a squared distance: monotone, and equal for equal values.
__device__ __forceinline__ u32 get_leading_bits(float square) { return __float_as_uint(square); }
__device__ __forceinline__ u32 get_leading_bits(double square) { return __double2hiint(square); }

template <class K>
__device__ __forceinline__ void sort_pair(K& first, K& second) {
  const K a = first, b = second;
  const bool is_reversed = b < a;
  first = is_reversed ? b : a, second = is_reversed ? a : b;
}

template <int SIZE, int SPAN = SIZE, class K>
__device__ __forceinline__ void merge_bitonic(K (&keys)[SIZE]) {
  if constexpr (SPAN > 1) {
#pragma unroll
    for (int i = 0; i < SIZE; ++i)
      if (!(i & SPAN / 2)) sort_pair(keys[i], keys[i | SPAN / 2]);
    merge_bitonic<SIZE, SPAN / 2>(keys);
  }
}

template <int SIZE, int SPAN = SIZE, class K>
__device__ __forceinline__ void sort_bitonic(K (&keys)[SIZE]) {
  if constexpr (SPAN > 1) {
    sort_bitonic<SIZE, SPAN / 2>(keys);
#pragma unroll
    for (int i = 0; i < SIZE; ++i)
      if (!(i & SPAN / 2)) sort_pair(keys[i], keys[i ^ (SPAN - 1)]);
    merge_bitonic<SIZE, SPAN / 2>(keys);
  }
}

// Contract  Parent p gets the bounding box (2, padded_dim) and the lowest id of children
//           [32 p, 32 p + 32). A child is a point (dim) if side_count is 1, and a box (2, dim) if it is 2.
// Mapping   One warp per parent.
template <class T>
__global__ void compute_boxes(const T* children, const int* child_ids, int child_count, int side_count, int dim,
                              int padded_dim, T* boxes, int* lowest_ids) {
  const i64 parent = get_thread_index() / WARP_SIZE, child = min(get_thread_index(), (i64)child_count - 1);
  if (parent * WARP_SIZE >= child_count) return;
  const bool is_first_lane = threadIdx.x % WARP_SIZE == 0;
  for (int column = 0; column < padded_dim; ++column) {
    const T low = reduce_min(column < dim ? children[child * side_count * dim + column] : 0);
    const T high = reduce_max(column < dim ? children[((child + 1) * side_count - 1) * dim + column] : 0);
    if (is_first_lane) boxes[parent * 2 * padded_dim + column] = low, boxes[(parent * 2 + 1) * padded_dim + column] = high;
  }
  const int lowest_id = reduce_min(child_ids[child]);
  if (is_first_lane) lowest_ids[parent] = lowest_id;
}

// Rounding is monotone, so this is never above the distance of two points in the boxes.
template <int DIM, class T>
__device__ __forceinline__ T compute_box_distance(const T* low, const T* high, const T* box) {
  T square = 0;
#pragma unroll
  for (int column = 0; column < DIM; ++column) {
    const T gap = max(max(box[column] - high[column], low[column] - box[DIM + column]), (T)0);
    square += gap * gap;
  }
  return square;
}

// Contract  Query q fills row output_rows[q] of `distances` (times `unit`) and `indices`, (., k), ordered
//           by (distance, id) and without the point whose id is excluded_ids[q]. k <= CAPACITY.
//           Level l has boxes [level_offsets[l], level_offsets[l + 1]); level 0 is the leaves, and the
//           top level has at most 32 boxes. Queries should be in k-d order. Rows have dim <= DIM
//           columns; the zeros that pad them change no sum.
// Mapping   One lane per query. The warp visits children nearest first, and enters one only if some
//           lane needs it. Candidates are buffered, then merged by a sorting network without divergence.
template <class T, int DIM, int CAPACITY>
__global__ void __launch_bounds__(WARPS_PER_BLOCK * WARP_SIZE)
    search_packets(const T* points, const int* ids, int point_count, int dim, const T* boxes, const int* lowest_ids,
                   const int* level_offsets, int level_count, const T* queries, const int* excluded_ids,
                   const int* output_rows, int query_count, int k, double unit, T* distances, int* indices) {
  using K = Key<T>;
  struct Workspace {
    alignas(16) T leaf[WARP_SIZE][DIM];
    int leaf_ids[WARP_SIZE];
    T low[DIM], high[DIM];                  // the bounding box of the warp's queries
    u32 child_keys[MAX_LEVELS][WARP_SIZE];  // distance bits, with the lane in the lowest 5
    K buffer[BATCH][WARP_SIZE + 1];
  };
  __shared__ Workspace workspaces[WARPS_PER_BLOCK];
  Workspace& workspace = workspaces[threadIdx.x / WARP_SIZE];
  const int lane = threadIdx.x % WARP_SIZE;
  const i64 first_query = get_thread_index() - lane;
  if (first_query >= query_count) return;
  const i64 query_index = min(first_query + lane, (i64)query_count - 1);
  const int excluded_id = excluded_ids ? excluded_ids[query_index] : -1;

  T query[DIM];
#pragma unroll
  for (int column = 0; column < DIM; ++column) {
    query[column] = column < dim ? queries[query_index * dim + column] : 0;
    const T low = reduce_min(query[column]), high = reduce_max(query[column]);
    if (lane == 0) workspace.low[column] = low, workspace.high[column] = high;
  }
  __syncwarp();
  // The unused slots come first and hold the smallest key, so the k-th neighbor is always the last.
  const K no_neighbor = K::create(infinity<T>(), MAX_INT);
  K neighbors[CAPACITY];
#pragma unroll
  for (int i = 0; i < CAPACITY; ++i) neighbors[i] = i < CAPACITY - k ? K::create(0, 0) : no_neighbor;

  int level = level_count - 1, parent = 0, buffered_count = 0, leaf_position = WARP_SIZE;
  const auto load_children = [&] {
    const int box = level_offsets[level] + parent * WARP_SIZE + lane;
    u32 key = VISITED;
    if (box < level_offsets[level + 1])
      key = get_leading_bits(compute_box_distance<DIM>(workspace.low, workspace.high, boxes + (i64)box * 2 * DIM)) & ~31u | lane;
    workspace.child_keys[level][lane] = key;
  };
  load_children();

  // One loop with one merge in it: the sorting network is too large to inline twice.
  for (bool is_done = false; !is_done;) {
    const K bound = neighbors[CAPACITY - 1];
    const u32 warp_bound = __reduce_max_sync(FULL_MASK, get_leading_bits(bound.get_square())) | 31u;
    while (!is_done && !__any_sync(FULL_MASK, buffered_count > BATCH - 4)) {
      if (leaf_position < WARP_SIZE) {
#pragma unroll
        for (int i = 0; i < 4; ++i, ++leaf_position) {
          T square = 0;
#pragma unroll
          for (int column = 0; column < DIM; ++column) {
            const T difference = query[column] - workspace.leaf[leaf_position][column];
            square += difference * difference;
          }
          const K key = K::create(square, workspace.leaf_ids[leaf_position]);
          if (key < bound && key.get_id() != excluded_id) workspace.buffer[buffered_count++][lane] = key;
        }
        continue;
      }
      const u32 nearest = __reduce_min_sync(FULL_MASK, workspace.child_keys[level][lane]);
      if (nearest > warp_bound) {
        is_done = ++level == level_count, parent /= WARP_SIZE;
        continue;
      }
      if (lane == nearest % WARP_SIZE) workspace.child_keys[level][lane] = VISITED;
      const int child = parent * WARP_SIZE + nearest % WARP_SIZE, box = level_offsets[level] + child;
      const T box_distance = compute_box_distance<DIM>(query, query, boxes + (i64)box * 2 * DIM);
      // The lowest id prunes runs of equal points, whose distances all tie.
      if (!__any_sync(FULL_MASK, K::create(box_distance, lowest_ids[box]) < bound)) continue;
      if (level > 0) {
        --level, parent = child;
        load_children();
        continue;
      }
      const i64 point = (i64)child * WARP_SIZE + lane;
      __syncwarp();
#pragma unroll
      for (int column = 0; column < DIM; ++column)
        workspace.leaf[lane][column] = point >= point_count ? infinity<T>() : column < dim ? points[point * dim + column] : 0;
      workspace.leaf_ids[lane] = point < point_count ? ids[point] : MAX_INT;
      __syncwarp();
      leaf_position = 0;
    }

    K batch[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) batch[i] = i < buffered_count ? workspace.buffer[i][lane] : no_neighbor;
    sort_bitonic(batch);
#pragma unroll
    for (int i = 0; i < BATCH; ++i) sort_pair(neighbors[CAPACITY - 1 - i], batch[i]);
    merge_bitonic(neighbors);
    buffered_count = 0;
  }

  // Transposed through shared memory, so that adjacent lanes write adjacent entries of one row.
  const int output_row = output_rows[query_index];
#pragma unroll
  for (int first = 0; first < CAPACITY; first += BATCH) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < BATCH; ++i) workspace.buffer[i][lane] = neighbors[first + i];
    __syncwarp();
    const int rank = first + lane % BATCH - (CAPACITY - k);
    for (int source = lane / BATCH; source < WARP_SIZE; source += WARP_SIZE / BATCH) {
      const i64 row = __shfl_sync(FULL_MASK, output_row, source);
      if (rank < 0 || first_query + source >= query_count) continue;
      const K key = workspace.buffer[lane % BATCH][source];
      distances[row * k + rank] = sqrt(key.get_square()) * (T)unit, indices[row * k + rank] = key.get_id();
    }
  }
}

KERNEL(compute_boxes<float>)
KERNEL(compute_boxes<double>)
KERNEL(search_packets<float, 2, 16>)
KERNEL(search_packets<float, 3, 16>)
KERNEL(search_packets<float, 6, 16>)
KERNEL(search_packets<float, 12, 16>)
KERNEL(search_packets<float, 24, 16>)
KERNEL(search_packets<float, 2, 32>)
KERNEL(search_packets<float, 3, 32>)
KERNEL(search_packets<float, 6, 32>)
KERNEL(search_packets<float, 12, 32>)
KERNEL(search_packets<float, 24, 32>)
KERNEL(search_packets<float, 2, 64>)
KERNEL(search_packets<float, 3, 64>)
KERNEL(search_packets<float, 6, 64>)
KERNEL(search_packets<float, 12, 64>)
KERNEL(search_packets<float, 24, 64>)
KERNEL(search_packets<double, 2, 16>)
KERNEL(search_packets<double, 3, 16>)
KERNEL(search_packets<double, 6, 16>)
KERNEL(search_packets<double, 12, 16>)
KERNEL(search_packets<double, 24, 16>)
KERNEL(search_packets<double, 2, 32>)
KERNEL(search_packets<double, 3, 32>)
KERNEL(search_packets<double, 6, 32>)
KERNEL(search_packets<double, 12, 32>)
KERNEL(search_packets<double, 24, 32>)
