// Joins the cells of a bounded sample into basins, and merges those across unsupported borders.
// gpuclust/graph/consistency/pieces.py is the reference.
#include "consistency/valley_test.cuh"

constexpr int MAX_ASCENT_COUNT = 8;

// The sample, by cell. The arrays after `edge_count` are scratch.
struct Cells {
  const double *points, *weights;
  const int *labels, *low, *high;
  int dim, count, edge_count;
  double *levels, *centroids, *distances;  // per cell
  int *starts, *sizes;                     // per cell; `sizes` are those of the pieces
  int* is_separated;                       // per piece
  int *order, *members;                    // per point
  int *borders, *tested_sizes;             // per edge
  int* pieces;

  __device__ int get_size(int cell) const { return starts[cell + 1] - starts[cell]; }
  __device__ bool is_external(int edge) const { return labels[low[edge]] != labels[high[edge]]; }
  __device__ double get_saddle(int edge) const {
    return min(levels[low[edge]], levels[high[edge]]);
  }
};

// Lists each cell's points without its outliers, and computes its level and centroid.
__device__ inline void describe_cells(Cells& cells, const int* point_cells, const double* levels,
                                      int point_count, double outlier_drop) {
  const int dim = cells.dim;
  double* floors = cells.distances;
  for (int point = 0; point < point_count; ++point) {
    floors[point_cells[point]] += levels[point];
    ++cells.sizes[point_cells[point]];
  }
  for (int cell = 0; cell < cells.count; ++cell)
    floors[cell] = floors[cell] / max(cells.sizes[cell], 1) - outlier_drop;
  for (int point = 0; point < point_count; ++point)
    cells.starts[point_cells[point] + 1] += levels[point] > floors[point_cells[point]];
  for (int cell = 0; cell < cells.count; ++cell) {
    cells.starts[cell + 1] += cells.starts[cell];
    cells.sizes[cell] = 0;
  }
  for (int point = 0; point < point_count; ++point) {
    const int cell = point_cells[point];
    if (!(levels[point] > floors[cell])) continue;
    cells.order[cells.starts[cell] + cells.sizes[cell]++] = point;
    cells.levels[cell] += levels[point];
    for (int i = 0; i < dim; ++i) cells.centroids[cell * dim + i] += cells.points[point * dim + i];
  }
  for (int cell = 0; cell < cells.count; ++cell) {
    const int size = cells.sizes[cell];
    cells.levels[cell] = size ? cells.levels[cell] / size : -infinity<double>();
    for (int i = 0; i < dim; ++i) cells.centroids[cell * dim + i] /= max(size, 1);
  }
}

// The highest of `cell` and its nearest adjacent cells in the same cluster; ties by index.
__device__ inline int find_parent(const Cells& cells, int cell, int ascent_count) {
  double distances[MAX_ASCENT_COUNT];
  int nearest[MAX_ASCENT_COUNT], count = 0;
  for (int edge = 0; edge < cells.edge_count; ++edge) {  // the other cells come in ascending order
    if ((cells.low[edge] != cell && cells.high[edge] != cell) || cells.is_external(edge)) continue;
    const int other = cells.low[edge] + cells.high[edge] - cell, dim = cells.dim;
    const double distance =
        compute_squared_distance(cells.centroids + cell * dim, cells.centroids + other * dim, dim);
    if (count == ascent_count && distance >= distances[count - 1]) continue;
    count = min(count + 1, ascent_count);
    int rank = count - 1;
    for (; rank > 0 && distances[rank - 1] > distance; --rank)
      distances[rank] = distances[rank - 1], nearest[rank] = nearest[rank - 1];
    distances[rank] = distance, nearest[rank] = other;
  }
  int parent = cell;
  for (int rank = 0; rank < count; ++rank) {
    const double rise = cells.levels[nearest[rank]] - cells.levels[parent];
    if (rise > 0 || (!(rise < 0) && nearest[rank] < parent)) parent = nearest[rank];
  }
  return parent;
}

// Lists the edges between pieces: internal ones first, then by descending saddle level.
__device__ inline int sort_borders(Cells& cells) {
  int count = 0;
  for (int edge = 0; edge < cells.edge_count; ++edge) {
    if (cells.pieces[cells.low[edge]] == cells.pieces[cells.high[edge]]) continue;
    const bool is_external = cells.is_external(edge);
    const double saddle = cells.get_saddle(edge);
    int first = 0;
    for (int last = count; first < last;) {
      const int middle = (first + last) / 2, other = cells.borders[middle];
      const bool is_before =
          cells.is_external(other) != is_external ? is_external : cells.get_saddle(other) >= saddle;
      if (is_before) first = middle + 1;
      else last = middle;
    }
    for (int index = count++; index > first; --index)
      cells.borders[index] = cells.borders[index - 1];
    cells.borders[first] = edge;
  }
  return count;
}

// The points of piece `small`, then those of the cells of `large` that are nearest to them.
__device__ inline Union gather_union(Cells& cells, int small, int large, double size_ratio) {
  const int dim = cells.dim;
  int count = 0;
  const auto append = [&](int cell) {
    for (int index = cells.starts[cell]; index < cells.starts[cell + 1]; ++index)
      cells.members[count++] = cells.order[index];
  };
  double center[MAX_TEST_DIM] = {};
  for (int cell = 0; cell < cells.count; ++cell) {
    if (cells.pieces[cell] != small) continue;
    append(cell);
    for (int i = 0; i < dim; ++i)
      center[i] += cells.centroids[cell * dim + i] * cells.get_size(cell);
  }
  const int a_count = count;
  for (int i = 0; i < dim; ++i) center[i] /= a_count;
  double radius = 0;
  for (int cell = 0; cell < cells.count; ++cell) {
    cells.distances[cell] = infinity<double>();
    if (cells.pieces[cell] != large || !cells.get_size(cell)) continue;
    cells.distances[cell] = compute_squared_distance(cells.centroids + cell * dim, center, dim);
    radius = max(radius, cells.distances[cell]);
  }
  // Bisect for the least cell distance within which there are size_ratio * a_count points.
  for (double lower = -1; cells.sizes[large] > size_ratio * a_count;) {
    const double middle = max((lower + radius) / 2, 0.0);
    double below = -1, above = radius;
    int size = 0;
    for (int cell = 0; cell < cells.count; ++cell) {
      const double distance = cells.distances[cell];
      if (distance <= middle) size += cells.get_size(cell), below = max(below, distance);
      else above = min(above, distance);
    }
    if (size < size_ratio * a_count ? above == radius : below == radius) break;
    if (size < size_ratio * a_count) lower = above;
    else radius = below;
  }
  for (int cell = 0; cell < cells.count; ++cell)
    if (cells.distances[cell] <= radius) append(cell);
  return {cells.points, cells.weights, cells.members, dim, a_count, count};
}

// Appends to `both` the points of other pieces' cells that lie between the means of its two sides,
// and returns their number.
__device__ inline int append_cells_between(Cells& cells, const Union& both, int small, int large) {
  const int dim = cells.dim;
  double means[2][MAX_TEST_DIM] = {};
  for (int index = 0; index < both.count; ++index)
    for (int i = 0; i < dim; ++i) means[index >= both.a_count][i] += both.get_point(index)[i];
  for (int i = 0; i < dim; ++i) means[0][i] /= both.a_count, means[1][i] /= both.count - both.a_count;
  int count = both.count;
  for (int cell = 0; cell < cells.count; ++cell) {
    const double* centroid = cells.centroids + cell * dim;
    double product = 0;
    for (int i = 0; i < dim; ++i) product += (centroid[i] - means[0][i]) * (centroid[i] - means[1][i]);
    if (product >= 0 || cells.pieces[cell] == small || cells.pieces[cell] == large) continue;
    for (int index = cells.starts[cell]; index < cells.starts[cell + 1]; ++index)
      cells.members[count++] = cells.order[index];
  }
  return count - both.count;
}

__device__ inline bool is_border_kept(Cells& cells, int edge, int small, int large,
                                      double dimension, double sampled_fraction,
                                      const Thresholds& thresholds) {
  const bool is_external = cells.is_external(edge);
  if (cells.sizes[small] < thresholds.min_size) return is_external;
  const Union both = gather_union(cells, small, large, thresholds.size_ratio);
  const Valley valley = measure_valley(both);
  if (is_external) {
    const double bound = valley.log_ratio - thresholds.external_null +
                         2 * valley.error * sqrt(1 - sampled_fraction);
    const bool is_inconclusive = valley.log_ratio + valley.error > thresholds.max_log_ratio;
    const bool is_fragment = thresholds.size_ratio * cells.sizes[small] <= cells.sizes[large];
    return bound > thresholds.keep_z * valley.error * sqrt(sampled_fraction) ||
           (is_inconclusive && !is_fragment) || !is_convex(both, nullptr, dimension, thresholds);
  }
  const int low = cells.low[edge], high = cells.high[edge], dim = cells.dim;
  const double test_count = max(cells.starts[cells.count] / valley.count, 1.0);
  const double min_z = max(sqrt(2 * log(test_count)), thresholds.split_z);
  if (valley.log_ratio - thresholds.internal_null <= min_z * valley.error) return false;
  if (cells.is_separated[small] && cells.is_separated[large]) return true;
  const Valley filled = measure_valley(both, append_cells_between(cells, both, small, large));
  if (filled.log_ratio - thresholds.internal_null <= thresholds.split_z * filled.error) return false;
  double saddle[MAX_TEST_DIM];
  for (int i = 0; i < dim; ++i)
    saddle[i] = (cells.centroids[low * dim + i] + cells.centroids[high * dim + i]) / 2;
  return is_convex(both, saddle, dimension, thresholds);
}

// Contract  Writes each cell's piece, which is named by one of its cells. `low` < `high` are the
//           adjacent cells, sorted. `weights` may be null. The scratch arrays are zero, and hold
//           (dim + 2) cell_count doubles and 3 cell_count + 2 (point_count + edge_count) + 1 ints.
// Mapping   One thread, since each merge depends on the one before. The input is bounded, and
//           every device runs the host build.
// Cost      A test reads (size_ratio + 1) times the smaller piece, twice.
__global__ void merge_pieces(const double* points, const double* weights, const double* levels,
                             const int* point_cells, int point_count, int dim, const int* labels,
                             int cell_count, const int* low, const int* high, int edge_count,
                             double dimension, double sampled_fraction, const double* threshold_array,
                             double* real_scratch, int* integer_scratch, int* pieces) {
  if (get_thread_index() > 0) return;
  const Thresholds& thresholds = *(const Thresholds*)threshold_array;
  Cells cells = {points, weights, labels, low, high, dim, cell_count, edge_count};
  cells.levels = real_scratch, cells.distances = cells.levels + cell_count;
  cells.centroids = cells.distances + cell_count;
  cells.starts = integer_scratch, cells.sizes = cells.starts + cell_count + 1;
  cells.is_separated = cells.sizes + cell_count, cells.order = cells.is_separated + cell_count;
  cells.members = cells.order + point_count, cells.borders = cells.members + point_count;
  cells.tested_sizes = cells.borders + edge_count, cells.pieces = pieces;

  describe_cells(cells, point_cells, levels, point_count, thresholds.outlier_drop);
  for (int cell = 0; cell < cell_count; ++cell)
    pieces[cell] = find_parent(cells, cell, (int)thresholds.ascent_count);
  for (int cell = 0; cell < cell_count; ++cell) {
    while (pieces[cell] != pieces[pieces[cell]]) pieces[cell] = pieces[pieces[cell]];
    if (pieces[cell] != cell) cells.sizes[pieces[cell]] += cells.get_size(cell);
  }

  const int border_count = sort_borders(cells);
  for (bool has_merged = true; has_merged;) {
    has_merged = false;
    for (int cell = 0; cell < cell_count; ++cell) cells.is_separated[cell] = 0;
    for (int index = 0; index < border_count; ++index) {
      const int edge = cells.borders[index], a = pieces[low[edge]], b = pieces[high[edge]];
      const int size = cells.sizes[a] + cells.sizes[b] + 1;
      if (a == b) continue;
      const int small = cells.sizes[b] < cells.sizes[a] ? b : a, large = a + b - small;
      const bool is_tested = cells.tested_sizes[edge] == size;
      if (is_tested ||
          is_border_kept(cells, edge, small, large, dimension, sampled_fraction, thresholds)) {
        if (!cells.is_external(edge)) cells.is_separated[a] = cells.is_separated[b] = 1;
        // One test covers all edges of the border.
        for (int other = 0; other < border_count && !is_tested; ++other) {
          const int parallel = cells.borders[other], end = pieces[low[parallel]];
          if ((end == a || end == b) && end + pieces[high[parallel]] == a + b)
            cells.tested_sizes[parallel] = size;
        }
        continue;
      }
      for (int cell = 0; cell < cell_count; ++cell)
        if (pieces[cell] == small) pieces[cell] = large;
      cells.sizes[large] += cells.sizes[small];
      cells.is_separated[large] |= cells.is_separated[small];
      has_merged = true;
    }
  }
}
KERNEL(merge_pieces)
