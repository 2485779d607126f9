// The last step of the dense search: the exact order of the candidates that passed the filter.
#include "candidates.cuh"

constexpr int MAX_CAPACITY = 512;
constexpr int WARPS_PER_BLOCK = 2;
// Covers the rounding of the three distances in the clearance test.
constexpr double CLEARANCE_MARGIN = 1 + 1e-4;

// Contract  Writes row q = query_order[r] of `distances` (times `unit`) and `indices`, (., k): the k
//           candidates nearest by direct differences summed as Sum in column order, ties by id,
//           without the point whose id is excluded_ids[q]. Null `ids` are the positions, and with
//           `excludes_self` null `excluded_ids` are too. Appends q to `unresolved` if its list
//           overflowed, or if the ball of its neighbors reaches `clearance` from the group's center,
//           from which it is radii[q] away.
// Mapping   One warp per row and one lane per candidate. Coordinates pass through shared memory in
//           chunks of 32 columns, so that the loads are coalesced and each sum keeps its order.
template <class T, class Sum>
__global__ void __launch_bounds__(WARPS_PER_BLOCK * WARP_SIZE)
    rank_candidates(const T* points, const int* point_order, const int* ids, const T* queries, const int* query_order,
                    const int* excluded_ids, int excludes_self, int row_count, int dim, const u64* candidates,
                    const int* counts, int capacity, const double* radii, double clearance, int k, Sum unit,
                    T* distances, int* indices, int* unresolved, int* unresolved_count) {
  struct Workspace {
    Sum squared_distances[MAX_CAPACITY];
    int ids[MAX_CAPACITY];
    T coordinates[WARP_SIZE + 1][WARP_SIZE + 1];  // the last row is the query's
  };
  __shared__ Workspace workspaces[WARPS_PER_BLOCK];
  Workspace& workspace = workspaces[threadIdx.x / WARP_SIZE];
  const i64 row = get_thread_index() / WARP_SIZE;
  const int lane = threadIdx.x % WARP_SIZE;
  if (row >= row_count) return;
  const int count = counts[row];
  const i64 query = query_order[row];
  const int excluded_id = excluded_ids ? excluded_ids[query] : excludes_self ? query : -1;
  if (count > capacity) {
    if (lane == 0) unresolved[atomicAdd(unresolved_count, 1)] = query;
    return;
  }

  const Candidate* list = (const Candidate*)candidates + row * capacity;
  for (int first = 0; first < count; first += WARP_SIZE) {
    const int batch_size = min(WARP_SIZE, count - first);
    const int point = lane < batch_size ? point_order[list[first + lane].index] : 0;
    Sum squared_distance = 0;
    for (int first_column = 0; first_column < dim; first_column += WARP_SIZE) {
      const int column = min(first_column + lane, dim - 1);
      __syncwarp();
      workspace.coordinates[WARP_SIZE][lane] = queries[query * dim + column];
#pragma unroll 8
      for (int source = 0; source < batch_size; ++source)
        workspace.coordinates[source][lane] = points[(i64)__shfl_sync(FULL_MASK, point, source) * dim + column];
      __syncwarp();
      if (lane < batch_size)
        for (int i = 0; i < min(WARP_SIZE, dim - first_column); ++i) {
          const Sum difference = (Sum)workspace.coordinates[WARP_SIZE][i] - (Sum)workspace.coordinates[lane][i];
          squared_distance += difference * difference;
        }
    }
    const int id = ids ? ids[point] : point;
    if (lane < batch_size)
      workspace.squared_distances[first + lane] = id == excluded_id ? infinity<Sum>() : squared_distance,
      workspace.ids[first + lane] = id;
  }
  __syncwarp();
  for (int slot = lane; slot < count; slot += WARP_SIZE) {
    const Sum squared_distance = workspace.squared_distances[slot];
    const int id = workspace.ids[slot];
    int rank = 0;
    for (int other = 0; other < count; ++other)
      rank += workspace.squared_distances[other] < squared_distance ||
              (workspace.squared_distances[other] == squared_distance && workspace.ids[other] < id);
    if (rank < k) distances[query * k + rank] = (T)(sqrt(squared_distance) * unit), indices[query * k + rank] = id;
    if (rank == k - 1 && (radii[query] + sqrt(squared_distance)) * CLEARANCE_MARGIN >= clearance)
      unresolved[atomicAdd(unresolved_count, 1)] = query;
  }
}

KERNEL(rank_candidates<float, float>)
KERNEL(rank_candidates<float, double>)
KERNEL(rank_candidates<double, double>)
