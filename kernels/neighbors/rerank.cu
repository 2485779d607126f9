#include "direct.cuh"

constexpr int CAPACITY = 256;

// Ranks external neighbor candidates by direct differences.
// Contract  Point p's candidates are candidates[firsts[p] .. lasts[p]); negative ones, duplicates and
//           p itself are skipped. Fills row p of distances (times `distance_scale`) and indices (n, k) if k
//           are left, and sets is_incomplete[p] if not. Sum is the type of the sums.
// Mapping   One thread per point.
template <class T, class Sum>
__global__ void rerank_candidates(const T* points, i64 point_count, int dim, const int* candidates,
                                  const i64* firsts, const i64* lasts, int k, Sum distance_scale,
                                  T* distances, int* indices, bool* is_incomplete) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  Shortlist<Sum, CAPACITY> list;
  for (i64 entry = firsts[point]; entry < lasts[point];) {
    if (list.size > k) list.retain_nearest(k);
    int batch[CAPACITY], batch_size = 0;
    for (; entry < lasts[point] && list.size + batch_size < CAPACITY; ++entry) {
      const int candidate = candidates[entry];
      int match_count = candidate < 0 || candidate == point;
      for (int i = 0; i < list.size; ++i) match_count += list.ids[i] == candidate;
      for (int i = 0; i < batch_size; ++i) match_count += batch[i] == candidate;
      if (match_count == 0) batch[batch_size++] = candidate;
    }
    append_distances(list, points + point * dim, points, dim, batch, batch_size, nullptr);
  }
  is_incomplete[point] = list.size < k;
  if (list.size < k) return;
  list.sort_candidates();
  for (int i = 0; i < k; ++i) {
    distances[point * k + i] = (T)(sqrt(list.sorted_squared_distances[i]) * distance_scale);
    indices[point * k + i] = list.sorted_ids[i];
  }
}

KERNEL(rerank_candidates<float, float>)
KERNEL(rerank_candidates<float, double>)
KERNEL(rerank_candidates<double, double>)
