// Co-clustering's steps between the passes, which touch each row of a side once. The formulas are
// in gpucf/coclustering/kernels.py; `sums` is float32 [rows, clusters, 2].
#include "common.cuh"

constexpr int ROW = 1, CELL = 2;  // `Detail`
constexpr float FLOOR = 1e-6f, LEAST_ENTRY = 1e-37f;

// A thread for each cell of `table`, which is [rows, width]. No races.
extern "C" __global__ void fill_table(const unsigned char* labels, const float* levels,
                                      const float* sums, int64 rows, int clusters, int multiplies,
                                      int detail, float shrinkage, const float* targets,
                                      const float* offsets, int width, float* table) {
  for (int64 cell = thread_number(); cell < rows * clusters; cell += thread_count()) {
    const int64 row = cell / clusters;
    const int cluster = cell - row * clusters, block = labels[row] * clusters + cluster;
    const int64 first = detail == CELL ? cell : row * clusters;
    const int64 last = first + (detail == CELL ? 1 : detail == ROW ? clusters : 0);
    float total = 0, weight = 0;
    for (int64 at = first; at < last; at++) {
      total += sums[2 * at];
      weight += sums[2 * at + 1];
    }
    const float target = targets[block], offset = offsets[block], level = levels[row];
    const float mean = weight > 0 ? (total + shrinkage * target) / (weight + shrinkage) : target;
    table[row * width + cluster] = multiplies
                                       ? fmaxf(level * fmaxf(mean, FLOOR) * offset, LEAST_ENTRY)
                                       : level + (mean + offset);
  }
}

// A thread for each number of `sums`. `groups` is [copies, labels, columns] and starts as zeros:
// blocks take turns among the copies, so that few atomics meet at one address.
extern "C" __global__ void add_by_label(const unsigned char* labels, const float* sums, int64 rows,
                                        int columns, int label_count, int copies, double* groups) {
  double* own = groups + (int64)(blockIdx.x % copies) * label_count * columns;
  for (int64 at = thread_number(); at < rows * columns; at += thread_count()) {
    const int64 row = at / columns;
    const float sum = sums[at];
    if (sum != 0) atomicAdd(own + labels[row] * columns + (at - row * columns), (double)sum);
  }
}

// A thread for each row of `costs`, which is [rows, width]. Ties go to the lowest label.
extern "C" __global__ void find_cheapest(const float* costs, int64 rows, int width, int clusters,
                                         unsigned char* labels) {
  for (int64 row = thread_number(); row < rows; row += thread_count()) {
    int best = 0;
    for (int cluster = 1; cluster < clusters; cluster++) {
      if (costs[row * width + cluster] < costs[row * width + best]) best = cluster;
    }
    labels[row] = best;
  }
}
