// Builds the search tree. Points are put in k-d order by one library sort per pass, so that every
// aligned span of 16, 256, 4096, ... positions is compact; those spans are the leaves and nodes.
#include "common.cuh"

constexpr int FANOUT = 16;  // points in a leaf, and children of a node
constexpr int SAMPLE_COUNT = 16;

// Contract  For each span of 2^span_bits positions, the column along which a sample of its rows
//           (n, dim) varies most.
// Mapping   One thread per span.
template <class T>
__global__ void choose_split_columns(const T* rows, i64 n, int dim, int span_bits, int* columns) {
  const i64 span = get_thread_index(), first = span << span_bits;
  if (first >= n) return;
  const i64 size = min((i64)1 << span_bits, n - first);
  double max_spread = -1;
  for (int column = 0; column < dim; ++column) {
    const T* values = rows + first * dim + column;
    double sum = 0, sum_of_squares = 0;
    for (int sample = 0; sample < SAMPLE_COUNT; ++sample) {
      const double offset = (double)values[(2 * sample + 1) * size / (2 * SAMPLE_COUNT) * dim] -
                            values[size / 2 * dim];
      sum += offset;
      sum_of_squares += offset * offset;
    }
    const double spread = sum_of_squares - sum * sum / SAMPLE_COUNT;
    if (spread > max_spread) max_spread = spread, columns[span] = column;
  }
}

// Contract  keys = (span, coordinate, position in the span), the outer two in index_bits bits.
//           The coordinate is relative to a row of the span, so an offset loses no precision.
// Mapping   One thread per position.
template <class T>
__global__ void pack_split_keys(const T* rows, i64 n, int dim, int span_bits, int index_bits,
                                const int* columns, u64* keys) {
  const i64 index = get_thread_index();
  if (index >= n) return;
  const i64 span = index >> span_bits, first = span << span_bits;
  const i64 pivot = (first + min(first + ((i64)1 << span_bits), n)) / 2;
  const int column = columns[span];
  const double coordinate = (double)rows[index * dim + column] - rows[pivot * dim + column];
  keys[index] = ((u64)span << (64 - index_bits) | to_ordered_bits(coordinate) >> index_bits) << span_bits |
             (index - first);
}

// Contract  Permutes rows and their original indices into the order of the sorted keys.
// Mapping   One thread per position.
template <class T>
__global__ void permute_by_split_keys(const T* rows, const int* origins, i64 n, int dim,
                                      int span_bits, const u64* keys, T* moved_rows,
                                      int* moved_origins) {
  const i64 index = get_thread_index();
  if (index >= n) return;
  const i64 span_mask = ((i64)1 << span_bits) - 1, source =
      (index & ~span_mask) | (keys[index] & span_mask);
  moved_origins[index] = origins[source];
  for (int column = 0; column < dim; ++column)
    moved_rows[index * dim + column] = rows[source * dim + column];
}

// Contract  Lays the rows out as leaves (leaf_count, dim, FANOUT), padded with infinity.
// Mapping   One thread per position, padding included.
template <class T>
__global__ void fill_leaves(const T* rows, i64 n, i64 padded_count, int dim, T* leaves) {
  const i64 index = get_thread_index();
  if (index >= padded_count) return;
  for (int column = 0; column < dim; ++column)
    leaves[(index / FANOUT * dim + column) * FANOUT + index % FANOUT] =
        index < n ? rows[index * dim + column] : infinity<T>();
}

// Computes the bounding boxes of one tree level from the level below.
// Contract  `children` is child_count leaves (sides = 1) or nodes (sides = 2: lows, then highs), and
//           entry_ids the lowest id in each of their entry_count entries. Fills the parents' boxes
//           (., 2, dim, FANOUT), with infinity for a missing child, and each child's lowest id.
// Mapping   One thread per child, padding included.
template <class T>
__global__ void compute_child_bounds(const T* children, const int* entry_ids, i64 entry_count,
                                     int sides, int dim, i64 child_count, i64 padded_count,
                                     T* boxes, int* lowest_ids) {
  const i64 child = get_thread_index();
  if (child >= padded_count) return;
  const int size = child < child_count ? (int)min((i64)FANOUT, entry_count - child * FANOUT) : 0;
  for (int column = 0; column < dim; ++column) {
    T low = infinity<T>(), high = size ? -low : low;
    for (int entry = 0; entry < size; ++entry) {
      low = min(low, children[(child * sides * dim + column) * FANOUT + entry]);
      high = max(high, children[(((child + 1) * sides - 1) * dim + column) * FANOUT + entry]);
    }
    boxes[(child / FANOUT * 2 * dim + column) * FANOUT + child % FANOUT] = low;
    boxes[((child / FANOUT * 2 + 1) * dim + column) * FANOUT + child % FANOUT] = high;
  }
  int min_id = MAX_INT;
  for (int entry = 0; entry < size; ++entry) min_id = min(min_id, entry_ids[child * FANOUT + entry]);
  if (size) lowest_ids[child] = min_id;
}

#define TREE_BUILD_KERNELS(T)      \
  KERNEL(choose_split_columns<T>)  \
  KERNEL(pack_split_keys<T>)       \
  KERNEL(permute_by_split_keys<T>) \
  KERNEL(fill_leaves<T>)           \
  KERNEL(compute_child_bounds<T>)
TREE_BUILD_KERNELS(float)
TREE_BUILD_KERNELS(double)
