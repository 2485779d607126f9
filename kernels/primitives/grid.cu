#include "common.cuh"

// The key of each point's cell in a grid.
// Contract  Column c of points (n, dim) is clipped to [lows[c], highs[c]], and its cell index,
//           times strides[c], is added to word words[c] of keys (n, n_words). The caller has laid
//           out the words so that none overflows, and so that they sort as the indices do.
// Mapping   One thread per point.
template <class T>
__global__ void pack_cell_keys(const T* points, i64 n, int dim, const double* lows, const double* highs,
                          double side, const int* words, const i64* strides, int n_words, i64* keys) {
  const i64 point = get_thread_index();
  if (point >= n) return;
  i64* key = keys + point * n_words;
  for (int word = 0; word < n_words; ++word) key[word] = 0;
  for (int column = 0; column < dim; ++column) {
    const double x = min(max((double)points[point * dim + column], lows[column]), highs[column]);
    key[words[column]] += (i64)((x - lows[column]) / side) * strides[column];
  }
}

KERNEL(pack_cell_keys<float>)
KERNEL(pack_cell_keys<double>)
