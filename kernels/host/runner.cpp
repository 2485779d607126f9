// The C interface of a host library: lists its kernels and spreads a launch over CPU threads.
// Threads live for one call only, so that a forked process inherits no broken pool.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>
#include <vector>

#include "registry.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

using Clock = std::chrono::steady_clock;
using i64 = long long;

// The approximate cost of starting a thread. A shorter launch stays on the calling thread, and a
// worker takes batches of at least this duration.
constexpr auto THREAD_START_COST = std::chrono::microseconds(60);
// A launch returns to Python this often, so that Ctrl-C is seen.
constexpr auto TIME_SLICE = std::chrono::milliseconds(250);
constexpr int MAX_PARAMETERS = 64;

std::vector<HostKernel>& get_kernels() {
  static std::vector<HostKernel> all;
  return all;
}

struct Launch {
  const HostKernel& kernel;
  void** arguments;
  i64 n_threads, block;
  int n_workers;
  std::atomic<i64> next;

  void run_until(Clock::time_point deadline) {
    i64 batch_size = block;
    for (auto now = Clock::now(); now < deadline;) {
      const i64 first = next.fetch_add(batch_size);
      if (first >= n_threads) return;
      kernel.run(arguments, first, std::min(first + batch_size, n_threads));
      const auto before = now;
      now = Clock::now();
      if (now - before < THREAD_START_COST) batch_size *= 2;
      else if (now - before > 8 * THREAD_START_COST) batch_size /= 2;
      const i64 max_batch_size = (n_threads - first) / (4 * n_workers);
      batch_size = std::max(block, std::min(batch_size, max_batch_size) / block * block);
    }
  }
};

}  // namespace

int register_kernel(const HostKernel& kernel) {
  get_kernels().push_back(kernel);
  return 0;
}

EXPORTED const HostKernel* get_kernel(int index) {
  return index < (int)get_kernels().size() ? &get_kernels()[index] : nullptr;
}

// Runs threads from `first` on, for one time slice, and returns the first thread not yet run.
// `slots` holds each argument at the start of its own eight bytes. With no workers, all the threads
// run in reverse order, which exposes a kernel that depends on their order.
EXPORTED i64 run_kernel(const HostKernel* kernel, i64* slots, i64 first, i64 n_threads, i64 block,
                        int n_workers) {
  void* arguments[MAX_PARAMETERS];
  for (int i = 0; i < MAX_PARAMETERS && kernel->signature[3 * i]; ++i) arguments[i] = slots + i;
  if (n_workers == 0) {
    for (i64 thread = n_threads; thread-- > first;) kernel->run(arguments, thread, thread + 1);
    return n_threads;
  }

  Launch launch{*kernel, arguments, n_threads, block, n_workers, {first}};
  const auto start = Clock::now();
  // A block of one thread indicates long-running threads, so the workers start immediately.
  if (block > 1 && first == 0) launch.run_until(start + THREAD_START_COST);
  const i64 blocks_left = (n_threads - launch.next + block - 1) / block;
  std::vector<std::thread> workers;
  try {
    for (i64 i = 1; i < std::min<i64>(n_workers, blocks_left); ++i)
      workers.emplace_back([&] { launch.run_until(start + TIME_SLICE); });
  } catch (const std::system_error&) {
    // At the process's thread limit, the threads already started do all the work.
  }
  launch.run_until(start + TIME_SLICE);
  for (auto& worker : workers) worker.join();
  return std::min<i64>(launch.next, n_threads);
}

// How many of the wider libraries (AVX2, then AVX-512) this CPU can run.
EXPORTED int get_cpu_level() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return 0;
  return 1 + (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
              __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vpopcntdq"));
#else
  return 0;
#endif
}
