// The table of a merge forest, and its nodes' compactness, as in gpuclust/natural/dendrogram.py.
#pragma once
#include "common.cuh"

enum Row { VOLUME, LOG_RADIUS, VARIANCE, HEIGHT, N_LEAVES, N_SEEDS, N_ROWS };

__device__ __forceinline__ double compute_extent(double log_radius, double variance) {
  return 1 + log_radius + log(max(variance, exp(2 * log_radius) / 4)) / 2;
}

__device__ __forceinline__ double compute_compactness(const double* table, i64 capacity, i64 node) {
  const double* column = table + node;
  const double extent = compute_extent(column[LOG_RADIUS * capacity], column[VARIANCE * capacity]);
  return (column[HEIGHT * capacity] + extent) / 2;
}
