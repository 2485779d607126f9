// Sharded integer histograms, whose sums do not depend on the order of updates.
// A launch has n_workers threads and n_shards zeroed copies of the histogram, which the caller
// sums. With one shard per worker (CPU), workers take contiguous rows and add without atomics. With
// more workers than shards (GPU), adjacent workers take adjacent rows and add atomically.
#pragma once
#include "lanes.cuh"

struct Worker {
  i64 id, shard, first_row, stop_row, row_step;
  bool is_shard_shared;

  __device__ Worker(i64 n_rows, int n_workers, int n_shards)
      : id(get_thread_index()), shard(id % n_shards), is_shard_shared(n_workers > n_shards) {
    first_row = is_shard_shared ? id : n_rows * id / n_workers;
    stop_row = is_shard_shared ? n_rows : n_rows * (id + 1) / n_workers;
    row_step = is_shard_shared ? n_workers : 1;
    if (id >= n_workers) stop_row = 0;
  }

  __device__ void add_weight(i64* bin, i64 increment) const {
    if (is_shard_shared)
      atomicAdd((u64*)bin, (u64)increment);
    else
      *bin += increment;
  }

  __device__ void add_lanes(int* __restrict__ bins, const int (&increments)[LANES]) const {
    if (is_shard_shared) {
      UNROLL for (int lane = 0; lane < LANES; ++lane)
        if (increments[lane]) atomicAdd(bins + lane, increments[lane]);
    } else {
      EACH_LANE(lane) bins[lane] += increments[lane];
    }
  }
};
