// One round of the votes that refine the borders between clusters.
#include "common.cuh"

constexpr int NEAR_NEIGHBORS = 10;

// Contract  Among the labels of a point and its list, writes the one that the most points in its
//           list, and points that list it, have; the lowest on ties. incoming[starts[p] ..
//           starts[p + 1]) are the entries that name p. An entry that names its own point is padding.
// Mapping   One thread per point. One inside a cluster reads only its own list.
__global__ void count_votes(const int* indices, i64 point_count, const int* incoming, const i64* starts,
                            const int* labels, int* voted) {
  const i64 point = get_thread_index();
  if (point >= point_count) return;
  const int* list = indices + point * NEAR_NEIGHBORS;
  int candidates[NEAR_NEIGHBORS + 1], votes[NEAR_NEIGHBORS + 1] = {};
  bool is_unanimous = true;
  candidates[NEAR_NEIGHBORS] = voted[point] = labels[point];
  UNROLL for (int rank = 0; rank < NEAR_NEIGHBORS; ++rank) {
    candidates[rank] = labels[list[rank]];
    is_unanimous &= candidates[rank] == labels[point];
  }
  if (is_unanimous) return;
  const auto add_vote = [&](int voter) {
    const int label = voter == point ? -1 : labels[voter];
    UNROLL for (int i = 0; i <= NEAR_NEIGHBORS; ++i) votes[i] += candidates[i] == label;
  };
  for (int rank = 0; rank < NEAR_NEIGHBORS; ++rank) add_vote(list[rank]);
  for (i64 entry = starts[point]; entry < starts[point + 1]; ++entry) add_vote(incoming[entry] / NEAR_NEIGHBORS);
  int best_label = 0, best_votes = -1;
  UNROLL for (int i = 0; i <= NEAR_NEIGHBORS; ++i)
    if (votes[i] > best_votes || (votes[i] == best_votes && candidates[i] < best_label))
      best_label = candidates[i], best_votes = votes[i];
  voted[point] = best_label;
}

KERNEL(count_votes)
