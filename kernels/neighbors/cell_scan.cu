// Inserts the pairs of a matrix product into approximate neighbor lists.
//
// A list is `list_size` ascending keys: a squared distance's bits above a row index. A pair has the
// same key in every tile, so a list is the smallest keys inserted so far, in any insertion order.
#include "lanes.cuh"

__device__ __forceinline__ float get_threshold(const i64* list, int list_size) {
  return __int_as_float((int)(list[list_size - 1] >> 32));
}

// Ignores a key that is already in the list, or above its last.
__device__ __forceinline__ void insert_key(i64* list, int list_size, float squared_distance,
                                           int index) {
  const i64 key = (i64)__float_as_int(max(0.0f, squared_distance)) << 32 | index;
  int position = 0;
  for (int i = 0; i < list_size; ++i) position += list[i] < key;
  if (position == list_size || list[position] == key) return;
  for (int i = list_size - 1; i > position; --i) list[i] = list[i - 1];
  list[position] = key;
}

#define TILE_PARAMETERS                                                                 \
  const float *products, int first_member, const float *member_norms, int member_count, \
      const int *queries, const float *query_norms, int query_count, int list_size, i64 *keys

// Contract  products (member_count, query_count) holds the dot products of consecutive rows, the
//           members, with the distinct rows `queries`. Inserts the members into the queries' lists.
// Mapping   One thread per WIDTH queries.
template <int WIDTH>
__global__ void insert_members(TILE_PARAMETERS) {
  const i64 first = get_thread_index() * WIDTH;
  if (first >= query_count) return;
  const int lane_count = (int)min((i64)WIDTH, query_count - first);
  alignas(64) float thresholds[WIDTH], excess[LANES];
  for (int lane = 0; lane < lane_count; ++lane)
    thresholds[lane] = get_threshold(keys + (i64)queries[first + lane] * list_size, list_size);
  for (int member = 0; member < member_count; ++member) {
    const float* product_row = products + (i64)member * query_count + first;
    const auto get_squared_distance = [&](int lane) {
      return member_norms[member] + query_norms[first + lane] - 2 * product_row[lane];
    };
    u32 mask = 0;
    if (WIDTH == LANES && lane_count == LANES) {
      EACH_LANE(lane) excess[lane] = get_squared_distance(lane) - thresholds[lane % WIDTH];
      mask = mask_lanes_le(excess, 0.0f);
    } else {
      for (int lane = 0; lane < lane_count; ++lane)
        mask |= (u32)(get_squared_distance(lane) <= thresholds[lane]) << lane;
    }
    for (; mask; mask &= mask - 1) {
      const int lane = __ffs(mask) - 1, query = queries[first + lane];
      if (query == first_member + member) continue;
      i64* list = keys + (i64)query * list_size;
      insert_key(list, list_size, get_squared_distance(lane), first_member + member);
      thresholds[lane] = get_threshold(list, list_size);
    }
  }
}

// Contract  The same tile transposed: inserts the queries into the members' lists.
// Mapping   One thread per member.
__global__ void insert_queries(TILE_PARAMETERS) {
  const i64 member = get_thread_index();
  if (member >= member_count) return;
  i64* list = keys + (first_member + member) * list_size;
  const float norm = member_norms[member], *product_row = products + member * query_count;
  const auto get_squared_distance = [&](int column) {
    return norm + query_norms[column] - 2 * product_row[column];
  };
  for (int first = 0; first < query_count; first += LANES) {
    u32 mask = (1u << min(LANES, query_count - first)) - 1;
    if (first + LANES <= query_count) {
      alignas(64) float squared_distances[LANES];
      EACH_LANE(lane) squared_distances[lane] = get_squared_distance(first + lane);
      mask = mask_lanes_le(squared_distances, get_threshold(list, list_size));
    }
    for (; mask; mask &= mask - 1) {
      const int column = first + __ffs(mask) - 1;
      if (queries[column] != first_member + member)
        insert_key(list, list_size, get_squared_distance(column), queries[column]);
    }
  }
}

KERNEL(insert_members<1>)
KERNEL(insert_members<16>)
KERNEL(insert_queries)
