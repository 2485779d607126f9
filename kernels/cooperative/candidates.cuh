// The per-row state of the dense search. Python allocates both structures as uint64.
#pragma once
#include "warp.cuh"

// Point j is a candidate of point i if dot(i, j) - half_norm[j] >= cutoff[i].
struct alignas(8) RowFilter {
  float half_norm;  // |x|^2 / 2 of the rounded point
  float cutoff;     // half_norm - threshold / 2; +infinity accepts nothing
};

struct alignas(8) Candidate {
  float squared_distance;  // between the rounded points
  int index;
};
