// Ranks the cells that a row has not scanned by how many of its neighbors' neighbors they hold.
#include "common.cuh"

constexpr int MAX_VOTERS = 24;
constexpr int TABLE_SIZE = 1024;  // a power of two, above MAX_VOTERS^2

// Contract  neighbors and neighbor_cells are (row_count, voter_count), padded with -1, and
//           voter_count <= MAX_VOTERS. A cell's score is its votes times its weight. Fills cells and
//           scores (row_count, selected_count) with the best cells that are not in the row of
//           `scanned`, by descending score and then by index, padded with -1 and 0.
// Mapping   One thread per row, with an open-addressing hash table of cells.
// Cost      voter_count^2 table updates a row.
__global__ void select_voted_cells(const int* neighbors, const int* neighbor_cells, i64 row_count,
                                   int voter_count, const int* scanned, int scanned_count,
                                   const float* weights, int selected_count, int* cells,
                                   float* scores) {
  const i64 row = get_thread_index();
  if (row >= row_count) return;
  int table[TABLE_SIZE], used_count = 0;
  u16 votes[TABLE_SIZE], used_slots[TABLE_SIZE];
  for (int slot = 0; slot < TABLE_SIZE; ++slot) table[slot] = -1, votes[slot] = 0;
  const auto find_slot = [&](int cell) {
    int slot = cell & (TABLE_SIZE - 1);
    while ((table[slot] != cell) & (table[slot] >= 0)) slot = (slot + 1) & (TABLE_SIZE - 1);
    return slot;
  };
  neighbors += row * voter_count;
  for (int i = 0; i < voter_count && neighbors[i] >= 0; ++i)
    prefetch(neighbor_cells + (i64)neighbors[i] * voter_count, voter_count);
  for (int i = 0; i < voter_count && neighbors[i] >= 0; ++i) {
    const int* voted = neighbor_cells + (i64)neighbors[i] * voter_count;
    for (int j = 0; j < voter_count && voted[j] >= 0; ++j) {
      const int slot = find_slot(voted[j]);
      used_slots[used_count] = slot;
      used_count += votes[slot]++ == 0;
      table[slot] = voted[j];
    }
  }
  for (int i = 0; i < scanned_count; ++i) {
    const int cell = scanned[row * scanned_count + i];
    if (cell >= 0) votes[find_slot(cell)] = 0;
  }

  cells += row * selected_count, scores += row * selected_count;
  for (int i = 0; i < selected_count; ++i) cells[i] = -1, scores[i] = 0;
  for (int i = 0; i < used_count; ++i) {
    const int cell = table[used_slots[i]];
    const float score = votes[used_slots[i]] * weights[cell];
    const auto ranks_before = [&](int index) {
      return score > scores[index] || (score == scores[index] && cell < cells[index]);
    };
    int position = selected_count - 1;
    if (!ranks_before(position)) continue;
    for (; position > 0 && ranks_before(position - 1); --position)
      cells[position] = cells[position - 1], scores[position] = scores[position - 1];
    cells[position] = cell, scores[position] = score;
  }
}

KERNEL(select_voted_cells)
