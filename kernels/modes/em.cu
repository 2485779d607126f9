// Steps 9 and 10 on the sample: EM with soft memberships.
// level_indices (n_rows, n_columns) indexes the rows of the tables. memberships is (n_rows, width),
// in multiples of 1 / UNIT. A mass table is (total_levels + 2, width), in the same unit: weighted
// memberships summed by level, then the sum of their squares, then the mass that changed cluster.
// Memberships use only +, *, / and bit operations, so they are bit-identical on all devices.
#include "lanes.cuh"
#include "latent/histograms.cuh"

constexpr float UNIT = 16384.0f;
constexpr int ONE = 0x3F800000, MANTISSA = 0x007FFFFF;  // bits of a float

__device__ __forceinline__ int quantize_mass(float weight, float membership) {
  return (int)(weight * UNIT * membership + 0.5f);
}

// Add one row's memberships of LANES clusters to the table.
__device__ __forceinline__ void add_row(const Worker& worker, const int* __restrict__ level_indices,
                                        int n_columns, int total_levels, float weight,
                                        const float* __restrict__ row_memberships, i64 width,
                                        int* __restrict__ masses) {
  int mass[LANES], square[LANES], any = 0;
  EACH_LANE(lane) {
    mass[lane] = quantize_mass(weight, row_memberships[lane]);
    square[lane] = quantize_mass(weight, row_memberships[lane] * row_memberships[lane]);
  }
  for (int lane = 0; lane < LANES; ++lane) any |= mass[lane];
  if (!any) return;
  for (int column = 0; column < n_columns; ++column)
    worker.add_lanes(masses + level_indices[column] * width, mass);
  worker.add_lanes(masses + total_levels * width, square);
}

// Contract  Fills masses (n_shards, total_levels + 2, width), which starts at zero. The weights sum
//           to at most 2^16.
// Mapping   Rows are distributed over workers; see latent/histograms.cuh.
// Cost      n_columns vector additions per row and tile of clusters with nonzero membership.
__global__ void count_memberships(const int* __restrict__ level_indices, int n_rows, int n_columns,
                                  int total_levels, const float* __restrict__ weights,
                                  const float* __restrict__ memberships, int width, int n_workers,
                                  int n_shards, int* __restrict__ masses) {
  const Worker worker(n_rows, n_workers, n_shards);
  int* table = masses + worker.shard * (total_levels + 2) * width;
  for (i64 row = worker.first_row; row < worker.stop_row; row += worker.row_step)
    for (int first = 0; first < width; first += LANES)
      add_row(worker, level_indices + row * n_columns, n_columns, total_levels, weights[row],
              memberships + row * width + first, width, table + first);
}
KERNEL(count_memberships)

// M step: convert masses to the tables that the E step reads, and estimate zeta per column.
// Contract  masses is the sum over shards; column s has level indices start[s] .. start[s + 1],
//           with marginal probabilities frequency. Writes zeta (n_columns,), lifts (total_levels,
//           width) = C / p + zeta, and sizes (n_columns + 1, width) = N + zeta, with N + 1 in the
//           last row.
// Mapping   One thread per column.
// Cost      Two passes over the table.
__global__ void adjust_tables(const double* __restrict__ masses, int n_columns,
                              const int* __restrict__ start, const double* __restrict__ frequency,
                              int width, int n_clusters, double* __restrict__ zeta,
                              float* __restrict__ lifts, float* __restrict__ sizes) {
  const i64 column = get_thread_index();
  if (column >= n_columns) return;
  const i64 first = start[column], stop = start[column + 1], squared_row = start[n_columns];
  double spread = 0, null_spread = -1, total = 0;
  for (int tile = 0; tile < width; tile += LANES) {
    double size[LANES] = {}, deviation[LANES] = {};
    for (i64 level = first; level < stop; ++level)
      EACH_LANE(lane) size[lane] += masses[level * width + tile + lane];
    for (i64 level = first; level < stop; ++level) {
      const double inverse_frequency = 1 / frequency[level];
      EACH_LANE(lane) {
        const double excess = masses[level * width + tile + lane] - size[lane] * frequency[level];
        deviation[lane] += excess * excess * inverse_frequency;
      }
    }
    UNROLL for (int lane = 0; lane < LANES; ++lane) {
      const double inverse = 1 / (size[lane] > 1 ? size[lane] : 1);
      spread += deviation[lane] * inverse;
      null_spread += masses[squared_row * width + tile + lane] * inverse;
      total += size[lane];
      sizes[column * width + tile + lane] = (float)(size[lane] / UNIT);
    }
  }
  const double n_levels = (double)(stop - first);
  spread /= UNIT * (n_levels > 1 ? n_levels - 1 : 1);
  null_spread = null_spread > 1e-9 ? null_spread : 1e-9;
  const double signal = spread - null_spread > null_spread ? spread - null_spread : null_spread;
  const double shrink = total / UNIT / n_clusters * null_spread / signal;
  const float z = (float)(shrink > n_levels / 2 ? shrink : n_levels / 2);
  zeta[column] = z;
  for (i64 level = first; level < stop; ++level) {
    const float scale = (float)(1 / frequency[level]) / UNIT;
    for (int l = 0; l < width; ++l)
      lifts[level * width + l] = (float)masses[level * width + l] * scale + z;
  }
  float* column_sizes = sizes + column * width;
  if (column == 0)
    for (int l = 0; l < width; ++l) sizes[(i64)n_columns * width + l] = column_sizes[l] + 1;
  for (int l = 0; l < width; ++l) column_sizes[l] += z;
}
KERNEL(adjust_tables)

// Compute the leave-one-out likelihoods of one row in LANES clusters. Each is stored as a mantissa
// in [1, 2) and a binary exponent, so that it cannot overflow for any n_columns.
__device__ __forceinline__ void compute_likelihoods(const int* __restrict__ level_indices,
                                                    int n_columns,
                                                    const float* __restrict__ inverse_frequency,
                                                    const float* __restrict__ lifts,
                                                    const float* __restrict__ sizes, i64 width,
                                                    const float (&own_mass)[LANES],
                                                    float (&mantissa)[LANES], int (&power)[LANES]) {
  // Factors lie between 2^-1 and 2^24, so four of them stay within a float.
  constexpr int FACTORS_PER_DIVISION = 4;
  EACH_LANE(lane) {
    mantissa[lane] = sizes[n_columns * width + lane] - own_mass[lane];
    power[lane] = 0;
  }
  for (int column = 0; column < n_columns;) {
    float denominator[LANES];
    EACH_LANE(lane) denominator[lane] = 1;
    for (const int stop = column + FACTORS_PER_DIVISION < n_columns ? column + FACTORS_PER_DIVISION
                                                                    : n_columns;
         column < stop; ++column) {
      const float* lift = lifts + level_indices[column] * width;
      const float* size = sizes + column * width;
      const float per_row = inverse_frequency[level_indices[column]];
      EACH_LANE(lane) {
        mantissa[lane] *= lift[lane] - own_mass[lane] * per_row;
        denominator[lane] *= size[lane] - own_mass[lane];
      }
    }
    EACH_LANE(lane) {
      const int bits = __float_as_int(mantissa[lane] / denominator[lane]);
      power[lane] += (bits >> 23) - 127;
      mantissa[lane] = __int_as_float((bits & MANTISSA) | ONE);
    }
  }
}

// E step: compute new memberships from fixed tables, and accumulate their masses.
// Contract  Writes the memberships `after`; fills masses like count_memberships, and the mass that
//           changed cluster. inverse_frequency is 1 / frequency. scores and powers are scratch,
//           (n_workers, width + 2 LANES).
// Mapping   Rows are distributed over workers; see latent/histograms.cuh.
// Cost      Five float operations per row, column and cluster, and a division every four columns.
__global__ void update_memberships(const int* __restrict__ level_indices, int n_rows, int n_columns,
                                   int total_levels, const float* __restrict__ weights,
                                   const float* __restrict__ inverse_frequency,
                                   const float* __restrict__ lifts, const float* __restrict__ sizes,
                                   int width, int n_clusters, int n_workers, int n_shards,
                                   float* __restrict__ scores, int* __restrict__ powers,
                                   const float* __restrict__ before, float* __restrict__ after,
                                   int* __restrict__ masses) {
  constexpr int MIN_POWER = -(1 << 30), MAX_SHIFT = 40;
  const Worker worker(n_rows, n_workers, n_shards);
  int* table = masses + worker.shard * (total_levels + 2) * width;
  const i64 scratch = worker.id * (width + 2 * LANES);  // padded against false sharing
  for (i64 row = worker.first_row; row < worker.stop_row; row += worker.row_step) {
    const int* levels = level_indices + row * n_columns;
    const float weight = weights[row], own_weight = weight < 1 ? weight : 1;
    const float* old_memberships = before + row * width;
    float* row_memberships = after + row * width;

    int max_power = MIN_POWER;
    for (int first = 0; first < width; first += LANES) {
      float own_mass[LANES], mantissa[LANES];
      int power[LANES];
      EACH_LANE(lane)
        own_mass[lane] = quantize_mass(own_weight, old_memberships[first + lane]) / UNIT;
      compute_likelihoods(levels, n_columns, inverse_frequency, lifts + first, sizes + first, width,
                          own_mass, mantissa, power);
      EACH_LANE(lane) {
        const int kept = first + lane < n_clusters ? power[lane] : MIN_POWER;
        scores[scratch + first + lane] = mantissa[lane];
        powers[scratch + first + lane] = kept;
      }
    }
    for (int l = 0; l < width; ++l) max_power = max(max_power, powers[scratch + l]);

    // Scores become integers below 2^19, whose sum is exact for any width up to 4096.
    int total = 0;
    for (int l = 0; l < width; ++l) {
      const int gap = max_power - powers[scratch + l], shift = gap < MAX_SHIFT ? gap : MAX_SHIFT;
      const int score = (int)(scores[scratch + l] * __int_as_float((127 + 18 - shift) << 23));
      powers[scratch + l] = score;
      total += score;
    }

    const float scale = UNIT / total;
    for (int first = 0; first < width; first += LANES) {
      int moved[LANES];
      EACH_LANE(lane) {
        const float membership = (int)(powers[scratch + first + lane] * scale + 0.5f) / UNIT;
        const float gain = membership - old_memberships[first + lane];
        moved[lane] = quantize_mass(weight, gain > 0 ? gain : 0);
        row_memberships[first + lane] = membership;
      }
      worker.add_lanes(table + (total_levels + 1ll) * width + first, moved);
      add_row(worker, levels, n_columns, total_levels, weight, row_memberships + first, width,
              table + first);
    }
  }
}
KERNEL(update_memberships)

// Find each row's most probable cluster (the first on ties) and its membership entropy.
// Mapping   One thread per row.
// Cost      One logarithm per membership that is neither 0 nor 1.
__global__ void summarize_memberships(const float* __restrict__ memberships, int n_rows, int width,
                                      int n_clusters, int* __restrict__ labels,
                                      float* __restrict__ entropies) {
  const i64 row = get_thread_index();
  if (row >= n_rows) return;
  const float* row_memberships = memberships + row * width;
  int best = 0;
  float entropy = 0;
  for (int l = 0; l < n_clusters; ++l) {
    if (row_memberships[l] == 0) continue;
    if (row_memberships[l] > row_memberships[best]) best = l;
    if (row_memberships[l] < 1) entropy -= row_memberships[l] * logf(row_memberships[l]);
  }
  labels[row] = best;
  entropies[row] = entropy;
}
KERNEL(summarize_memberships)
