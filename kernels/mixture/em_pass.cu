// The E-step of the Student-t and latent class mixture, reduced to fixed-point sufficient
// statistics. gpuclust/mixture/em_pass.py builds the arguments and documents their layouts.
//
// A row costs about k d (d + 1) flops, and (d + 1) (d + 2) / 2 integer additions for each
// component whose membership reaches min_membership. Every term is rounded on its own, so the sums
// do not depend on the order or the chunking of the rows.
#include "lanes.cuh"
#include "mixture/elementary.cuh"
#include "latent/histograms.cuh"

constexpr int TILE = ON_GPU ? 1 : LANES;  // rows that a thread processes at once
constexpr int MAX_CONTINUOUS = 100, MAX_COMPONENTS = 256;
constexpr int PITCH_MULTIPLE = 4;
constexpr float MAX_STANDARD_SCORE = 1e6f;  // squared distances then fit a float
constexpr float MAX_ROW_LOG_LIKELIHOOD = 1e4f;
enum Total { SIZE, SQUARED_SIZE, LOG_LIKELIHOOD, ENTROPY, ASSIGNED_WEIGHT, TOTAL_COUNT };
enum Transform { ORIGIN, INVERSE_UNIT, IS_LOGARITHMIC, SLOPE, INTERCEPT, TRANSFORM_COUNT };

#define EACH_ROW(lane) EACH_OF(TILE, lane)

// The index of `value` in the sorted values[first:stop], or -1.
__device__ __forceinline__ int find_value(const double* values, int first, int stop, double value) {
  if (first == stop) return -1;
  for (int length = stop - first; length > 1; length -= length / 2)
    first += values[first + length / 2] <= value ? length / 2 : 0;
  return values[first] == value ? first : -1;
}

// The conditional distribution of one row's missing columns M, given its observed columns.
struct Conditional {
  int count;
  u8 columns[MAX_CONTINUOUS];
  double* scratch;
  i64 stride;

  __device__ double& at(int i, int j) const { return scratch[(i * (count + 1) + j) * stride]; }

  // Sets the residuals of M to their conditional means, and at(i, j) to the conditional
  // covariance, which is the inverse of the precision's block MM. Returns that block's log
  // determinant. `values` and `residuals` have `step` floats between columns.
  __device__ float solve(const double* precision, int d, const float* values, float* residuals,
                         int step) {
    count = 0;
    for (int j = 0; j < d; ++j) {
      if (values[j * TILE] == values[j * TILE]) continue;
      columns[count++] = j;
      residuals[j * step] = 0;
    }
    for (int i = 0; i < count; ++i) {
      const double* row = precision + columns[i] * d;
      double product = 0;
      for (int j = 0; j < d; ++j) product -= row[j] * residuals[j * step];
      for (int j = 0; j < count; ++j) at(i, j) = row[columns[j]];
      at(i, count) = product;
    }
    float log_determinant = 0;
    for (int pivot = 0; pivot < count; ++pivot) {  // Gauss-Jordan elimination in place
      const double inverse = 1 / at(pivot, pivot);
      log_determinant -= compute_log((float)inverse);
      at(pivot, pivot) = 1;
      for (int j = 0; j <= count; ++j) at(pivot, j) *= inverse;
      for (int i = 0; i < count; ++i) {
        if (i == pivot) continue;
        const double factor = at(i, pivot);
        at(i, pivot) = 0;
        for (int j = 0; j <= count; ++j) at(i, j) -= factor * at(pivot, j);
      }
    }
    for (int i = 0; i < count; ++i) residuals[columns[i] * step] = (float)at(i, count);
    return log_determinant;
  }
};

// Adds weight * z z' to the lower triangle of `moments`, whose rows have `pitch` entries.
__device__ __forceinline__ void add_outer_product(const Worker& worker, const double* z, int length,
                                                  int pitch, double weight, i64* moments) {
  for (int i = 0; i < length; ++i) {
    const double factor = weight * z[i];
    i64* __restrict__ row = moments + i * pitch;
    if (worker.is_shard_shared) {
      for (int j = 0; j <= i; ++j) worker.add_weight(row + j, round_to_integer(factor * z[j]));
    } else {
      for (int first = 0; first <= i; first += PITCH_MULTIPLE)
        EACH_OF(PITCH_MULTIPLE, j) row[first + j] += round_to_integer(factor * z[first + j]);
    }
  }
}

template <class T>
__global__ void run_em_pass(
    const T* X, i64 row_count, int column_count, const i64* weights,
    // The features: d continuous columns, then the discrete ones.
    int d, int discrete_count, const int* columns, const double* transforms, const int* starts,
    const double* known_values, const float* tie_variances,
    // The components.
    int k, float degrees, const float* log_normalizers, const float* offsets, const float* means,
    const float* factors, const double* precisions, const double* inverse_scales,
    const float* log_lifts, const int* component_labels,
    // Scratch and outputs. A null output is not computed.
    int n_workers, int n_shards, double* scratch, double unit, float min_membership, i64* shards,
    int* labels, double* probabilities) {
  const Worker worker((row_count + TILE - 1) / TILE, n_workers, n_shards);
  const int pitch = (d + PITCH_MULTIPLE) / PITCH_MULTIPLE * PITCH_MULTIPLE;
  const int level_count = starts[d + discrete_count] - starts[d];
  const int totals_start = (d + 1) * pitch, width = totals_start + TOTAL_COUNT + level_count;
  const bool has_ties = starts[d] > 0;
  Conditional conditional;
  conditional.scratch = scratch + (ON_GPU ? worker.id : worker.id * d * (d + 1));
  conditional.stride = ON_GPU ? n_workers : 1;

  float x[MAX_CONTINUOUS][TILE], ties[MAX_CONTINUOUS][TILE], residuals[MAX_CONTINUOUS][TILE];
  float scores[MAX_COMPONENTS][TILE], tail_weights[MAX_COMPONENTS][TILE];
  double z[MAX_CONTINUOUS + PITCH_MULTIPLE];
  for (int j = 0; j < pitch; ++j) z[j] = j == 0;

  for (i64 tile = worker.first_row; tile < worker.stop_row; tile += worker.row_step) {
    const i64 first_row = tile * TILE;
    const int lane_count = (int)min((i64)TILE, row_count - first_row);
    const T* rows[TILE];
    int observed[TILE];
    for (int lane = 0; lane < TILE; ++lane) {
      rows[lane] = X + (first_row + min(lane, lane_count - 1)) * column_count;
      observed[lane] = 0;
    }
    const auto find_level = [&](int lane, int j) {
      return find_value(known_values, starts[j], starts[j + 1], rows[lane][columns[j]]);
    };

    for (int j = 0; j < d; ++j) {
      const double* transform = transforms + j * TRANSFORM_COUNT;
      const float slope = transform[SLOPE], intercept = transform[INTERCEPT];
      float t[TILE];
      UNROLL for (int lane = 0; lane < TILE; ++lane)
        t[lane] = (rows[lane][columns[j]] - transform[ORIGIN]) * transform[INVERSE_UNIT];
      if (transform[IS_LOGARITHMIC] != 0) EACH_ROW(lane) t[lane] = compute_signed_log1p(t[lane]);
      EACH_ROW(lane) {
        x[j][lane] = clamp(t[lane] * slope + intercept, MAX_STANDARD_SCORE);
        observed[lane] += t[lane] == t[lane];
      }
      for (int lane = 0; has_ties && lane < TILE; ++lane) {
        const int index = find_level(lane, j);
        ties[j][lane] = index < 0 ? 0 : tie_variances[index];
      }
    }
    bool has_missing = false;
    float exponents[TILE], normalizers[TILE];
    for (int lane = 0; lane < TILE; ++lane) {
      has_missing |= observed[lane] < d;
      exponents[lane] = degrees + observed[lane];
      normalizers[lane] = log_normalizers[observed[lane]];
    }

    for (int l = 0; l < k; ++l) {
      const double* precision = precisions + (i64)l * d * d;
      const float* factor = factors + (i64)l * d * d;
      float distances[TILE], log_determinants[TILE];
      EACH_ROW(lane) distances[lane] = log_determinants[lane] = 0;
      for (int j = 0; j < d; ++j) EACH_ROW(lane) residuals[j][lane] = x[j][lane] - means[l * d + j];
      for (int lane = 0; has_missing && lane < TILE; ++lane) {
        if (observed[lane] == d) continue;
        log_determinants[lane] =
            conditional.solve(precision, d, &x[0][lane], &residuals[0][lane], TILE);
      }
      for (int i = 0; i < d; ++i) {
        float whitened[TILE];
        EACH_ROW(lane) whitened[lane] = factor[i * d] * residuals[0][lane];
        for (int j = 1; j <= i; ++j)
          EACH_ROW(lane) whitened[lane] += factor[i * d + j] * residuals[j][lane];
        EACH_ROW(lane) distances[lane] += whitened[lane] * whitened[lane];
      }
      for (int j = 0; has_ties && j < d; ++j) {
        const float diagonal = precision[j * d + j];
        EACH_ROW(lane) distances[lane] += diagonal * ties[j][lane];
      }
      EACH_ROW(lane) {
        const float decay = exponents[lane] * compute_log(1 + distances[lane] / degrees);
        scores[l][lane] = offsets[l] - 0.5f * (log_determinants[lane] + decay);
        tail_weights[l][lane] = exponents[lane] / (degrees + distances[lane]);
      }
    }
    for (int j = d; j < d + discrete_count; ++j) {
      for (int lane = 0; lane < TILE; ++lane) {
        const int index = find_level(lane, j);
        for (int l = 0; index >= 0 && l < k; ++l)
          scores[l][lane] += log_lifts[(index - starts[d]) * k + l];
      }
    }

    float peaks[TILE];
    int best[TILE];
    EACH_ROW(lane) peaks[lane] = scores[0][lane], best[lane] = 0;
    for (int l = 1; l < k; ++l) {
      EACH_ROW(lane) {
        best[lane] = scores[l][lane] > peaks[lane] ? l : best[lane];
        peaks[lane] = max(peaks[lane], scores[l][lane]);
      }
    }
    for (int lane = 0; labels && lane < lane_count; ++lane)
      labels[first_row + lane] = component_labels[best[lane]];
    if (!shards && !probabilities) continue;

    float sums[TILE], entropies[TILE], log_likelihoods[TILE];
    EACH_ROW(lane) sums[lane] = entropies[lane] = 0;
    for (int l = 0; l < k; ++l) {
      EACH_ROW(lane) {
        const float difference = scores[l][lane] - peaks[lane];
        scores[l][lane] = compute_exp(difference);
        sums[lane] += scores[l][lane];
        entropies[lane] -= scores[l][lane] * difference;
      }
    }
    EACH_ROW(lane) {
      const float log_sum = compute_log(sums[lane]);
      sums[lane] = 1 / sums[lane];
      entropies[lane] = entropies[lane] * sums[lane] + log_sum;
      log_likelihoods[lane] =
          clamp(peaks[lane] + log_sum + normalizers[lane], MAX_ROW_LOG_LIKELIHOOD);
    }
    for (int l = 0; l < k; ++l) EACH_ROW(lane) scores[l][lane] *= sums[lane];
    for (int lane = 0; probabilities && lane < lane_count; ++lane)
      for (int l = 0; l < k; ++l)
        probabilities[(first_row + lane) * k + component_labels[l]] = scores[l][lane];

    for (int lane = 0; shards && lane < lane_count; ++lane) {
      const i64 row_weight = weights ? weights[first_row + lane] : 1;
      const double weight = row_weight * unit;
      i64* shard = shards + worker.shard * k * width;
      i64* best_totals = shard + (i64)best[lane] * width + totals_start;
      worker.add_weight(best_totals + LOG_LIKELIHOOD, (i64)(weight * log_likelihoods[lane]));
      worker.add_weight(best_totals + ENTROPY, (i64)(weight * entropies[lane]));
      worker.add_weight(best_totals + ASSIGNED_WEIGHT, row_weight);
      for (int l = 0; l < k; ++l) {
        if (scores[l][lane] < min_membership) continue;
        const double mass = weight * scores[l][lane], tail_mass = mass * tail_weights[l][lane];
        const double* inverse_scale = inverse_scales + l * d;
        i64 *moments = shard + (i64)l * width, *totals = moments + totals_start;
        const auto add_covariance = [&](int i, int j, double term) {
          const double scaled = term * inverse_scale[i] * inverse_scale[j];
          worker.add_weight(moments + (i + 1) * pitch + j + 1, round_to_integer(scaled));
        };

        float* residual = &residuals[0][0];
        for (int j = 0; j < d; ++j) residual[j] = x[j][lane] - means[l * d + j];
        if (observed[lane] < d) {
          conditional.solve(precisions + (i64)l * d * d, d, &x[0][lane], residual, 1);
          for (int i = 0; i < conditional.count; ++i)
            for (int j = 0; j <= i; ++j)
              add_covariance(conditional.columns[i], conditional.columns[j],
                             mass * conditional.at(i, j));
        }
        for (int j = 0; j < d; ++j) z[j + 1] = residual[j] * inverse_scale[j];
        add_outer_product(worker, z, d + 1, pitch, tail_mass, moments);
        for (int j = 0; has_ties && j < d; ++j)
          if (ties[j][lane] > 0) add_covariance(j, j, tail_mass * ties[j][lane]);

        const i64 size = round_to_integer(mass);
        worker.add_weight(totals + SIZE, size);
        worker.add_weight(totals + SQUARED_SIZE, round_to_integer(mass * scores[l][lane]));
        for (int j = d; j < d + discrete_count; ++j) {
          const int index = find_level(lane, j);
          if (index >= 0) worker.add_weight(totals + TOTAL_COUNT + index - starts[d], size);
        }
      }
    }
  }
}
KERNEL(run_em_pass<float>)
KERNEL(run_em_pass<double>)
