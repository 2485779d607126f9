cmake_minimum_required(VERSION 3.20)
project(gpuclust LANGUAGES CXX)

option(GPUCLUST_CUDA "Also compile the kernels to GPU objects with nvcc" OFF)
option(GPUCLUST_SANITIZE "Build the host kernels with AddressSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)

file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS kernels/*.cu)
set(kernel_sources ${gpu_sources})
list(FILTER kernel_sources EXCLUDE REGEX "/kernels/cooperative/[^/]+$")  # no host build
set(vector_sources)
foreach(source ${kernel_sources})
  file(STRINGS ${source} uses_lanes REGEX "^#include \"lanes.cuh\"")
  if(uses_lanes)
    list(APPEND vector_sources ${source})
  endif()
endforeach()
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)

function(add_host_library name sources)
  add_library(${name} MODULE kernels/host/runner.cpp ${sources})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ".so")
  target_include_directories(${name} PRIVATE kernels)
  # Contraction is off here and on the GPU, so that both round a * b + c alike.
  target_compile_options(${name} PRIVATE
    -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd
    ${ARGN})
  # Jamming two rounds of an outer loop into one leaves GCC's loops over lanes scalar.
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam>)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  if(GPUCLUST_SANITIZE)
    target_compile_options(${name} PRIVATE -fsanitize=address -O1 -g1)
    target_link_options(${name} PRIVATE -fsanitize=address)
  endif()
  install(TARGETS ${name} DESTINATION gpuclust_kernels)
endfunction()

# Each instruction set has its own library, so that no wide instruction reaches an older CPU.
add_host_library(baseline "${kernel_sources}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mbmi -mbmi2 -mpopcnt)
  add_host_library(avx2 "${vector_sources}" ${avx2})
  add_host_library(avx512 "${vector_sources}" ${avx2} -mprefer-vector-width=512
    -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vpopcntdq)
endif()

# NVRTC compiles these on the user's machine.
install(DIRECTORY kernels/ DESTINATION gpuclust_kernels/source PATTERN host EXCLUDE
  PATTERN emulator EXCLUDE)

if(GPUCLUST_CUDA)
  find_program(NVCC nvcc REQUIRED)
  set(GPUCLUST_ARCH sm_90 CACHE STRING "The GPU architecture to compile for")
  file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS kernels/*.cuh)
  set(cubins)
  foreach(source ${gpu_sources})
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/kernels ${source})
    string(MAKE_C_IDENTIFIER ${name} name)
    add_custom_command(OUTPUT ${name}.cubin DEPENDS ${source} ${kernel_headers}
      COMMAND ${NVCC} -cubin -arch=${GPUCLUST_ARCH} -std=c++17 --fmad=false
              -I${PROJECT_SOURCE_DIR}/kernels ${source} -o ${name}.cubin)
    list(APPEND cubins ${name}.cubin)
  endforeach()
  add_custom_target(gpu_objects ALL DEPENDS ${cubins})
endif()
