// The list of kernels in one host library, which runner.cpp exposes to Python.
#pragma once

#include <type_traits>

struct ParameterCode {
  char access, kind, size;
};

template <class Parameter>
constexpr ParameterCode encode_parameter() {
  using Pointee = std::remove_pointer_t<Parameter>;
  using T = std::remove_cv_t<Pointee>;
  static_assert(std::is_arithmetic_v<T>, "a kernel takes numbers and arrays of numbers");
  return {!std::is_pointer_v<Parameter> ? 'v' : std::is_const_v<Pointee> ? 'r' : 'w',
          std::is_same_v<T, bool>       ? 'b'
          : std::is_floating_point_v<T> ? 'f'
          : std::is_signed_v<T>         ? 'i'
                                        : 'u',
          char('0' + sizeof(T))};
}

struct HostKernel {
  const char* name;
  const char* file;
  // Three characters a parameter: r(ead pointer), w(rite pointer) or v(alue), then a NumPy type.
  const char* signature;
  // Runs threads first..last-1. Arguments arrive as in cuLaunchKernel: one pointer to each.
  void (*run)(void** arguments, long long first, long long last);
};

int register_kernel(const HostKernel& kernel);
