// Runs cooperative CUDA kernels on the host, one fiber per thread, for tests. Linux x86-64 only.
// It models barriers, full-warp collectives, cp.async, ldmatrix and mma, and detects deadlock.
// It does not model weak memory ordering. Included before a kernel file, it poses as NVRTC.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "../host/registry.h"

#define EMULATED
#define __CUDACC__
#define __CUDACC_RTC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static
#define DYNAMIC_SHARED(name) unsigned char* name = emulator::shared_memory.data()
using u32 = unsigned int;
using u16 = unsigned short;
using u64 = unsigned long long;
using std::max, std::min, std::sqrt;

static struct { u32 x; } threadIdx, blockIdx, blockDim;

extern "C" void switch_stack(void** saved, void* next);
asm(".text\n.hidden switch_stack\n.globl switch_stack\nswitch_stack:\n"
    "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; mov %rsp,(%rdi); mov %rsi,%rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");

namespace emulator {
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
using CopyGroup = std::vector<std::pair<u32, const void*>>;
struct Fiber {
  std::vector<char> stack = std::vector<char>(1 << 16);
  void* stack_pointer;
  State state;
  std::deque<CopyGroup> copy_groups;
  u32 exchange_count;
  char payloads[2][32];  // double-buffered, so that one barrier serves each exchange
};
static std::vector<Fiber> fibers;
static std::vector<unsigned char> shared_memory;
static std::function<void()> kernel_body;
static void* scheduler_stack;
// Reverses the thread order, and completes asynchronous copies at once instead of at the wait.
static bool is_reversed;
// Makes mma add as tensor cores do: terms are aligned to the largest, and low bits are cut off.
static bool truncates;

inline Fiber& get_fiber() { return fibers[threadIdx.x]; }
inline void suspend(State state) {
  get_fiber().state = state;
  switch_stack(&get_fiber().stack_pointer, scheduler_stack);
}
inline void run_fiber() { kernel_body(), suspend(FINISHED); }

// Publishes `value` to the warp, and returns a function from a lane to that lane's value.
template <class T>
auto exchange(const T& value) {
  const u32 parity = get_fiber().exchange_count++ % 2, first_lane = threadIdx.x & ~31u;
  memcpy(get_fiber().payloads[parity], &value, sizeof value);
  suspend(AT_WARP_BARRIER);
  return [=](int lane) {
    T result;
    memcpy(&result, fibers[first_lane + lane].payloads[parity], sizeof result);
    return result;
  };
}

template <class T, class Operation>
T reduce_warp(T value, Operation operation) {
  const auto get_value = exchange(value);
  T result = get_value(0);
  for (int lane = 1; lane < 32; ++lane) result = operation(result, get_value(lane));
  return result;
}

// Returns false on deadlock. Each warp runs as far as it can, which exposes missing block barriers.
inline bool run_block() {
  for (Fiber& fiber : fibers) {
    void** top = (void**)(fiber.stack.data() + fiber.stack.size());
    top[-2] = (void*)run_fiber;
    fiber.stack_pointer = top - 8, fiber.state = READY, fiber.exchange_count = 0, fiber.copy_groups.assign(1, {});
  }
  const auto are_all_in = [](auto first, auto last, State state) {
    return std::all_of(first, last, [=](const Fiber& fiber) { return fiber.state == state; });
  };
  while (true) {
    for (u32 start = 0; start < blockDim.x; start += 32) {
      const u32 first_lane = is_reversed ? blockDim.x - 32 - start : start;
      do {
        for (u32 lane = 0; lane < 32; ++lane) {
          threadIdx.x = first_lane + (is_reversed ? 31 - lane : lane);
          if (get_fiber().state != FINISHED) switch_stack(&scheduler_stack, get_fiber().stack_pointer);
        }
      } while (are_all_in(&fibers[first_lane], &fibers[first_lane] + 32, AT_WARP_BARRIER));
    }
    if (are_all_in(fibers.begin(), fibers.end(), FINISHED)) return true;
    if (!are_all_in(fibers.begin(), fibers.end(), AT_BLOCK_BARRIER)) return false;
  }
}

template <class... Parameters, size_t... I>
bool run_grid(void (*kernel)(Parameters...), void** arguments, u32 block_count, std::index_sequence<I...>) {
  kernel_body = [=] { kernel(*(Parameters*)arguments[I]...); };
  for (blockIdx.x = 0; blockIdx.x < block_count; ++blockIdx.x) {
    std::fill(shared_memory.begin(), shared_memory.end(), 0xff);  // NaN in every float format
    if (!run_block()) return false;
  }
  return true;
}

template <class... Parameters>
bool launch(void (*kernel)(Parameters...), void** arguments, u32 block_count, u32 block_size, u32 shared_bytes) {
  blockDim.x = block_size;
  fibers.resize(block_size), shared_memory = std::vector<unsigned char>(shared_bytes);
  return run_grid(kernel, arguments, block_count, std::index_sequence_for<Parameters...>{});
}

// In the notation of the host registry, to check the signature that Python reads from the source.
template <class... Parameters>
const char* get_signature(void (*)(Parameters...)) {
  static constexpr ParameterCode signature[] = {encode_parameter<Parameters>()..., {0, 0, 0}};
  return &signature[0].access;
}

inline float add_products(float sum, const float (&products)[16]) {
  if (!truncates) return std::accumulate(products, products + 16, sum);
  float largest = std::abs(sum);
  for (const float product : products) largest = max(largest, std::abs(product));
  if (largest == 0) return 0;
  const auto truncate = [](double value, double step) { return std::trunc(value / step) * step; };
  const double step = std::ldexp(1.0, std::ilogb(largest) - 23);
  double total = truncate(sum, step);
  for (const float product : products) total += truncate(product, step);
  return total == 0 ? 0 : truncate(total, std::ldexp(1.0, std::ilogb(total) - 23));
}
}  // namespace emulator

template <class To, class From>
To cast_bits(From value) { return __builtin_bit_cast(To, value); }
inline float __int_as_float(int bits) { return cast_bits<float>(bits); }
inline float __uint_as_float(u32 bits) { return cast_bits<float>(bits); }
inline int __float_as_int(float value) { return cast_bits<int>(value); }
inline long long __double_as_longlong(double value) { return cast_bits<long long>(value); }
inline u32 __float_as_uint(float value) { return cast_bits<u32>(value); }
inline int __double2hiint(double value) { return cast_bits<long long>(value) >> 32; }
inline int __double2loint(double value) { return (int)cast_bits<long long>(value); }
inline double __hiloint2double(u32 high, u32 low) { return cast_bits<double>((unsigned long long)high << 32 | low); }
inline int __popc(u32 bits) { return __builtin_popcount(bits); }
inline int atomicAdd(int* address, int value) { return std::exchange(*address, *address + value); }
inline u64 atomicMin(u64* address, u64 value) { return std::exchange(*address, min(*address, value)); }

inline void __syncthreads() { emulator::suspend(emulator::AT_BLOCK_BARRIER); }
inline void __syncwarp() { emulator::suspend(emulator::AT_WARP_BARRIER); }
template <class T>
T __shfl_sync(u32, T value, int lane) { return emulator::exchange(value)(lane); }
template <class T>
T __shfl_xor_sync(u32, T value, int stride) { return emulator::exchange(value)(threadIdx.x % 32 ^ stride); }
inline u32 __ballot_sync(u32, bool flag) { return emulator::reduce_warp((u32)flag << threadIdx.x % 32, std::bit_or()); }
inline bool __any_sync(u32 mask, bool flag) { return __ballot_sync(mask, flag); }
inline int __reduce_add_sync(u32, int value) { return emulator::reduce_warp(value, std::plus()); }
inline u32 __reduce_min_sync(u32, u32 value) { return emulator::reduce_warp(value, [](u32 a, u32 b) { return min(a, b); }); }
inline u32 __reduce_max_sync(u32, u32 value) { return emulator::reduce_warp(value, [](u32 a, u32 b) { return max(a, b); }); }

// ---- The functions of ptx.cuh.

inline u16 round_to_half(float value) { return cast_bits<u16>((_Float16)value); }
inline float widen_half(u16 bits) { return cast_bits<_Float16>(bits); }
inline u32 get_shared_address(const void* pointer) { return (const unsigned char*)pointer - emulator::shared_memory.data(); }
inline void copy_async_16(u32 destination, const void* source) {
  if (emulator::is_reversed) memcpy(&emulator::shared_memory.at(destination + 15) - 15, source, 16);
  else emulator::get_fiber().copy_groups.back().push_back({destination, source});
}
inline void commit_copies() { emulator::get_fiber().copy_groups.emplace_back(); }
template <int PENDING_GROUPS>
void wait_for_copies() {
  for (auto& groups = emulator::get_fiber().copy_groups; groups.size() > PENDING_GROUPS + 1; groups.pop_front())
    for (const auto& [destination, source] : groups.front())
      memcpy(&emulator::shared_memory.at(destination + 15) - 15, source, 16);
}
inline void load_fragments(u32 (&fragments)[4], u32 address) {
  const auto get_address = emulator::exchange(address);
  const int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix)
    memcpy(fragments + matrix, &emulator::shared_memory.at(get_address(8 * matrix + lane / 4) + lane % 4 * 4), 4);
}
inline void multiply_accumulate(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  struct Fragments { u32 a[4], b[2]; };
  const auto get_fragments = emulator::exchange(Fragments{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  const int lane = threadIdx.x % 32;
  float products[4][16];
  for (int quad = 0; quad < 4; ++quad) {
    const Fragments row = get_fragments(lane / 4 * 4 + quad);
    for (int i = 0; i < 4; ++i) {
      const Fragments column = get_fragments((lane % 4 * 2 + i % 2) * 4 + quad);
      for (int term = 0; term < 4; ++term) {
        const int part = term / 2, shift = term % 2 * 16;
        products[i][4 * quad + term] = widen_half(row.a[2 * part + i / 2] >> shift) * widen_half(column.b[part] >> shift);
      }
    }
  }
  for (int i = 0; i < 4; ++i) sums[i] = emulator::add_products(sums[i], products[i]);
}
