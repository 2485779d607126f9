// Selects neighbors from a tile of float32 dot products.
//
// A product determines a squared distance only up to a rounding error, so a query stores an interval
// per candidate. The k-th smallest upper bound is at least the k-th neighbor's distance, and a
// candidate is dropped only if its lower bound exceeds that. The remaining candidates are ranked by
// direct differences at the end, or earlier if too many intervals overlap. So the result is exact.
#include "lanes.cuh"
#include "direct.cuh"

constexpr int MAX_CAPACITY = 160;
// Above any product that underflowed, and far below the data, whose squared norms reach 2^100.
constexpr float UNDERFLOW_ERROR = 1e-30f;

#define LIST_PARAMETERS(T)                                                                            \
  const T *points, const int *ids, const T *queries, const int *own_ids, int dim, int k,              \
      int capacity, double scale, float *lower_bounds, float *upper_bounds, int *members, int *sizes, \
      float *bounds, int *bound_ids
#define LIST_ARGUMENTS \
  points, ids, queries, own_ids, dim, k, capacity, scale, lower_bounds, upper_bounds, members, \
      sizes, bounds, bound_ids

// Every query's candidates: lowers, uppers and members are (query_count, capacity).
// Sum is the type in which the squared differences are summed.
template <class T, class Sum>
struct CandidateLists {
  const T* points;
  const int* ids;
  const T* queries;
  const int* own_ids;
  int dim, k, capacity;
  double scale;
  float *lower_bounds, *upper_bounds;
  int *members, *sizes;
  float* bounds;
  int* bound_ids;  // where the bound is 0: the highest id among k duplicates of the query

  // The maximum lower bound of a candidate, in a tile whose candidates' ids start at `min_id`.
  __device__ __forceinline__ float get_threshold(int query, int min_id) const {
    return bounds[query] == 0 && min_id > bound_ids[query] ? -infinity<float>() : bounds[query];
  }

  __device__ __forceinline__ void compute_distances(int query,
                                                    Shortlist<Sum, MAX_CAPACITY>& exact) const {
    append_distances(exact, queries + (i64)query * dim, points, dim, members + (i64)query * capacity,
                 sizes[query], ids);
    exact.sort_candidates();
  }

  // True if the list is now full, and must be pruned.
  __device__ __forceinline__ bool insert_candidate(int query, int point, float lower,
                                                   float upper) const {
    if (own_ids && ids[point] == own_ids[query]) return false;
    if (lower > get_threshold(query, ids[point])) return false;
    const i64 slot = (i64)query * capacity + sizes[query]++;
    lower_bounds[slot] = lower, upper_bounds[slot] = upper, members[slot] = point;
    return sizes[query] == capacity;
  }

  template <class Predicate>
  __device__ __forceinline__ void retain_if(int query, Predicate predicate) const {
    const i64 first = (i64)query * capacity;
    i64 kept = first;
    for (int i = 0; i < capacity; ++i) {
      const bool is_kept = predicate(i);
      lower_bounds[kept] = lower_bounds[first + i], upper_bounds[kept] = upper_bounds[first + i];
      members[kept] = members[first + i];
      kept += is_kept;
    }
    sizes[query] = (int)(kept - first);
  }

  __device__ __forceinline__ void prune_list(int query) const {
    const i64 first = (i64)query * capacity;
    float bound = 0;  // becomes the k-th smallest upper bound
    for (int start = 0; start < capacity; start += LANES) {
      int ranks[LANES] = {};
      for (int other = 0; other < capacity; ++other) {
        const float upper = upper_bounds[first + other];
        EACH_LANE(lane) ranks[lane] += upper < upper_bounds[first + start + lane];
      }
      UNROLL for (int lane = 0; lane < LANES; ++lane)
        bound = max(bound, ranks[lane] < k ? upper_bounds[first + start + lane] : 0.0f);
    }
    int remaining_count = 0;
    for (int i = 0; i < capacity; ++i) remaining_count += lower_bounds[first + i] <= bound;
    if (2 * remaining_count > k + capacity) return prune_exactly(query);
    bounds[query] = bound;
    retain_if(query, [&](int i) { return lower_bounds[first + i] <= bound; });
  }

  // Replaces the intervals by exact distances, and keeps just the nearest k.
  __device__ __forceinline__ void prune_exactly(int query) const {
    const i64 first = (i64)query * capacity;
    Shortlist<Sum, MAX_CAPACITY> exact;
    compute_distances(query, exact);
    const Sum last = exact.sorted_squared_distances[k - 1];
    const int last_id = exact.sorted_ids[k - 1];
    const auto round_up = [&](double squared_distance) {
      return squared_distance == 0 ?
          0.0f : (float)(squared_distance * scale * scale * 1.000001) + UNDERFLOW_ERROR;
    };
    for (int i = 0; i < capacity; ++i) {
      lower_bounds[first + i] =
          (float)(exact.squared_distances[i] * scale * scale * 0.999999) - UNDERFLOW_ERROR;
      upper_bounds[first + i] = round_up(exact.squared_distances[i]);
    }
    bounds[query] = round_up(last), bound_ids[query] = last_id;
    retain_if(query, [&](int i) {
      return exact.squared_distances[i] < last ||
          (exact.squared_distances[i] == last && exact.ids[i] <= last_id);
    });
  }
};

// `norms` is the sum of the two rows' squared lengths, and `error` the bound relative to it.
__device__ __forceinline__ float get_lower_bound(float norms, float product, float error) {
  return norms * (1 - error) - 2 * product - UNDERFLOW_ERROR;
}
__device__ __forceinline__ float get_upper_bound(float norms, float product, float error) {
  return norms * (1 + error) - 2 * product + UNDERFLOW_ERROR;
}

// Contract  Sets an initial bound for each column, a query with an empty list, which avoids most
//           insertions. The rows are assigned round-robin to `group_count` groups, whose minimum upper
//           bounds belong to distinct candidates. So the (k + 1)-th smallest bounds the k-th
//           neighbor, even if one is the query itself. A column may be left without a bound.
// Mapping   One thread per WIDTH columns, as in insert_row_candidates.
template <int WIDTH>
__global__ void initialize_bounds(const float* products, const float* row_norms, int row_count,
                                  const int* column_indices, const float* column_norms,
                                  int column_count, float error, int k, int group_count,
                                  float* bounds) {
  const i64 first = get_thread_index() * WIDTH;
  if (first + WIDTH > column_count || row_count < 2 * group_count) return;
  alignas(64) float minima[MAX_CAPACITY][WIDTH];
  float bound[WIDTH] = {};
  for (int row = 0, group = 0; row < row_count; ++row, group =
      group + 1 < group_count ? group + 1 : 0) {
    const float* product_row = products + (i64)row * column_count + first;
    EACH_OF(WIDTH, lane) {
      const float upper =
          get_upper_bound(row_norms[row] + column_norms[first + lane], product_row[lane], error);
      minima[group][lane] = row < group_count ||
          upper < minima[group][lane] ? upper : minima[group][lane];
    }
  }
  for (int group = 0; group < group_count; ++group) {
    int ranks[WIDTH] = {};
    for (int other = 0; other < group_count; ++other)
      EACH_OF(WIDTH, lane) ranks[lane] += minima[other][lane] < minima[group][lane];
    EACH_OF(WIDTH, lane) {
      const float candidate = ranks[lane] <= k ? minima[group][lane] : 0.0f;
      bound[lane] = candidate > bound[lane] ? candidate : bound[lane];
    }
  }
  for (int lane = 0; lane < WIDTH; ++lane) bounds[column_indices[first + lane]] = bound[lane];
}

#define TILE_PARAMETERS                                                                          \
  const float *products, const int *row_indices, const float *row_norms, int row_count,          \
      const int *column_indices, const float *column_norms, int column_count, const int *min_id, \
      float error

// Contract  products (row_count, column_count) holds the dot products of centered rows. Inserts the
//           rows into the list of each column, a query. The rows' minimum id is *min_id.
// Mapping   One thread per WIDTH columns, which filters LANES products at a time: along a row on
//           the host, and down one column on the GPU, where a warp then reads whole cache lines.
template <class T, class Sum, int WIDTH>
__global__ void insert_row_candidates(TILE_PARAMETERS, LIST_PARAMETERS(T)) {
  const i64 first = get_thread_index() * WIDTH;
  if (first >= column_count) return;
  const CandidateLists<T, Sum> lists{LIST_ARGUMENTS};
  const int width = (int)min((i64)WIDTH, column_count - first);
  alignas(64) float thresholds[WIDTH], excess[LANES];
  for (int lane = 0; lane < width; ++lane)
    thresholds[lane] = lists.get_threshold(column_indices[first + lane], *min_id);

  constexpr int DEPTH = LANES / WIDTH;
  const auto get_row_offset = [](int lane) { return WIDTH == 1 ? lane : 0; };
  const auto get_column_offset = [](int lane) { return WIDTH == 1 ? 0 : lane; };
  for (int row = 0; row < row_count; row += DEPTH) {
    const float* product_row = products + (i64)row * column_count + first;
    const auto get_product = [&](int lane) {
      return product_row[get_row_offset(lane) * (i64)column_count + get_column_offset(lane)];
    };
    const auto get_norms = [&](int lane) {
      return row_norms[row + get_row_offset(lane)] + column_norms[first + get_column_offset(lane)];
    };
    const auto get_excess = [&](int lane) {
      return get_lower_bound(get_norms(lane), get_product(lane),
          error) - thresholds[get_column_offset(lane)];
    };
    const int lane_count = width * min(DEPTH, row_count - row);
    u32 mask = 0;
    if (lane_count == LANES) {
      prefetch(product_row + 12 * (i64)column_count);
      EACH_LANE(lane) excess[lane] = get_excess(lane);
      mask = mask_lanes_le(excess, 0.0f);
    } else {
      for (int lane = 0; lane < lane_count; ++lane) mask |= (u32)(get_excess(lane) <= 0) << lane;
    }
    for (; mask; mask &= mask - 1) {
      const int lane = __ffs(mask) - 1, query = column_indices[first + get_column_offset(lane)];
      const float norms = get_norms(lane), product = get_product(lane);
      if (!lists.insert_candidate(query, row_indices[row + get_row_offset(lane)],
                                  get_lower_bound(norms, product, error),
                                  get_upper_bound(norms, product, error))) continue;
      lists.prune_list(query);
      thresholds[get_column_offset(lane)] = lists.get_threshold(query, *min_id);
    }
  }
}

// Contract  The same tile transposed, so that a self-join computes each product once.
// Mapping   One thread per row.
template <class T, class Sum>
__global__ void insert_column_candidates(TILE_PARAMETERS, LIST_PARAMETERS(T)) {
  const i64 row = get_thread_index();
  if (row >= row_count) return;
  const CandidateLists<T, Sum> lists{LIST_ARGUMENTS};
  const int query = row_indices[row];
  const float own_norm = row_norms[row], *product_row = products + row * column_count;
  float threshold = lists.get_threshold(query, *min_id);

  for (int first = 0; first < column_count; first += LANES) {
    u32 mask = (1u << min(LANES, column_count - first)) - 1;
    if (first + LANES <= column_count) {
      alignas(64) float lane_bounds[LANES];
      EACH_LANE(lane)
        lane_bounds[lane] =
            get_lower_bound(own_norm + column_norms[first + lane], product_row[first + lane], error);
      mask = mask_lanes_le(lane_bounds, threshold);
    }
    for (; mask; mask &= mask - 1) {
      const int column = first + __ffs(mask) - 1;
      const float norms = own_norm + column_norms[column];
      if (!lists.insert_candidate(query, column_indices[column],
                                  get_lower_bound(norms, product_row[column], error),
                                  get_upper_bound(norms, product_row[column], error))) continue;
      lists.prune_list(query);
      threshold = lists.get_threshold(query, *min_id);
    }
  }
}

// Contract  Ranks each query's candidates by direct differences, into distances (times
//           `distance_scale`) and indices, both (query_count, k).
// Mapping   One thread per query.
template <class T, class Sum>
__global__ void rank_lists(const int* query_indices, i64 query_count, Sum distance_scale, T* distances,
                           int* indices, LIST_PARAMETERS(T)) {
  if (get_thread_index() >= query_count) return;
  const i64 query = query_indices[get_thread_index()];
  Shortlist<Sum, MAX_CAPACITY> exact;
  CandidateLists<T, Sum>{LIST_ARGUMENTS}.compute_distances(query, exact);
  for (int i = 0; i < k; ++i) {
    distances[query * k + i] = (T)(sqrt(exact.sorted_squared_distances[i]) * distance_scale);
    indices[query * k + i] = exact.sorted_ids[i];
  }
}

#define TILE_SELECT_KERNELS(T, Sum)         \
  KERNEL(insert_row_candidates<T, Sum, 1>)  \
  KERNEL(insert_row_candidates<T, Sum, 16>) \
  KERNEL(insert_column_candidates<T, Sum>)  \
  KERNEL(rank_lists<T, Sum>)
KERNEL(initialize_bounds<1>)
KERNEL(initialize_bounds<16>)
TILE_SELECT_KERNELS(float, float)
TILE_SELECT_KERNELS(float, double)
TILE_SELECT_KERNELS(double, double)
