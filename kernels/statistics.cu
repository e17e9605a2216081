// Counts, sums and the bias model, as gpucf/device/protocol.py defines them, over a row-major
// matrix. Outputs that are added to must start as zeros; they race only through atomics.
#include "common.cuh"

// A thread for each rating.
extern "C" __global__ void count_items(const uint32* columns, int64 ratings, int64* counts) {
  for (int64 at = thread_number(); at < ratings; at += thread_count()) {
    atomicAdd((uint64*)counts + columns[at], 1ull);
  }
}

// Each warp writes a row of `summaries`: the sum, sum of squares, least and greatest of its share.
extern "C" __global__ void summarise_values(const float* values, int64 ratings, double* summaries) {
  double sum = 0, squares = 0;
  float least = __int_as_float(0x7f800000), greatest = -least;
  for (int64 at = thread_number(); at < ratings; at += thread_count()) {
    const float value = values[at];
    sum += value;
    squares += (double)value * value;
    least = fminf(least, value);
    greatest = fmaxf(greatest, value);
  }
  sum = lane_sum(sum);
  squares = lane_sum(squares);
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    least = fminf(least, __shfl_xor_sync(ALL_LANES, least, distance));
    greatest = fmaxf(greatest, __shfl_xor_sync(ALL_LANES, greatest, distance));
  }
  if (lane_number() == 0) {
    double* summary = summaries + 4 * warp_number();
    summary[0] = sum;
    summary[1] = squares;
    summary[2] = least;
    summary[3] = greatest;
  }
}

// A warp for each user: first the user's bias, then the residuals that it leaves.
extern "C" __global__ void bias_sweep(const int64* offsets, const uint32* columns,
                                      const float* values, int64 users, const float* item_levels,
                                      double shrinkage, float* user_biases, double* item_sums,
                                      double* total_squares) {
  double squares = 0;
  for (int64 user = warp_number(); user < users; user += warp_count()) {
    const int64 start = offsets[user], end = offsets[user + 1];
    double sum = 0;
    for (int64 at = start + lane_number(); at < end; at += WARP) {
      sum += (double)values[at] - item_levels[columns[at]];
    }
    sum = lane_sum(sum);
    const float bias = end > start ? sum / (end - start + shrinkage) : 0.0;
    if (lane_number() == 0) user_biases[user] = bias;
    for (int64 at = start + lane_number(); at < end; at += WARP) {
      const double residual = (double)values[at] - item_levels[columns[at]] - bias;
      atomicAdd(item_sums + columns[at], residual);
      squares += residual * residual;
    }
  }
  squares = lane_sum(squares);
  if (lane_number() == 0) atomicAdd(total_squares, squares);
}
