"""Launch configuration of the sharded histogram kernels; see kernels/latent/histograms.cuh."""

from typing import Any, NamedTuple

from gpuclust.backend import Array, Backend

LANES = 16  # as in kernels/lanes.cuh

# Minimum number of updates that amortizes the start of a CPU thread.
MIN_UPDATES_PER_CPU_WORKER = 100_000
# Enough threads to saturate a large GPU, and enough shards to limit atomic contention.
GPU_WORKERS = 2**18
GPU_SHARDS = 32
MAX_SHARD_BINS = 2**22


class ShardedHistogram(NamedTuple):
    n_workers: int
    n_shards: int
    block: int
    shards: Array  # (n_shards, *shape), zeroed

    def launch_kernel(self, backend: Backend, name: str, *args: Any) -> Array:
        """Launch a kernel that ends in (n_workers, n_shards, shards); sum the shards."""
        layout = self.n_workers, self.n_shards, self.shards
        backend.launch(name, self.n_workers, *args, *layout, block=self.block)
        return self.sum_shards()

    def sum_shards(self) -> Array:
        if self.n_shards == 1:
            return self.shards[0]
        return self.shards.sum(axis=0, dtype=self.shards.dtype)


def allocate_histogram(
    backend: Backend, n_rows: int, work_per_row: int, shape: tuple[int, int], dtype: type
) -> ShardedHistogram:
    """Allocate the shards of a histogram of `shape` and plan its launch over `n_rows` rows."""
    max_shards = max(1, MAX_SHARD_BINS // (shape[0] * shape[1]))
    if backend.on_gpu:
        n_workers, block = min(n_rows, GPU_WORKERS), 128
        n_shards = min(max_shards, GPU_SHARDS, 1 + n_workers // 1024)
    else:
        useful_workers = 1 + n_rows * work_per_row // MIN_UPDATES_PER_CPU_WORKER
        n_workers, block = min(backend.n_workers, useful_workers), 1
        n_shards = min(max_shards, n_workers)
    return ShardedHistogram(n_workers, n_shards, block, backend.xp.zeros((n_shards, *shape), dtype))


def pad_cluster_count(n_clusters: int) -> int:
    """Round `n_clusters` up to a multiple of LANES."""
    return -(-n_clusters // LANES) * LANES
