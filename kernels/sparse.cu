// Products of a row-major sparse matrix, or its transpose, and a dense float32 one of any width.
// Without `values`, every filled cell counts as 1. A warp owns a sparse row, and a lane every 32nd
// column of the dense ones.
#include "common.cuh"

// result [rows, width] = matrix * dense [columns, width]. Each element has one writer.
extern "C" __global__ void sparse_product(const int64* offsets, const uint32* columns,
                                          const float* values, int64 rows, const float* dense,
                                          int64 width, float* result) {
  for (int64 row = warp_number(); row < rows; row += warp_count()) {
    const int64 start = offsets[row], end = offsets[row + 1];
    for (int64 column = lane_number(); column < width; column += WARP) {
      float sum = 0.f;
#pragma unroll 4
      for (int64 at = start; at < end; ++at) {
        sum += (values ? values[at] : 1.f) * dense[columns[at] * width + column];
      }
      result[row * width + column] = sum;
    }
  }
}

// result [columns, width] += transpose(matrix) * dense [rows, width]. It races only through atomics.
extern "C" __global__ void transposed_product(const int64* offsets, const uint32* columns,
                                              const float* values, int64 rows, const float* dense,
                                              int64 width, float* result) {
  for (int64 row = warp_number(); row < rows; row += warp_count()) {
    const int64 start = offsets[row], end = offsets[row + 1];
    for (int64 column = lane_number(); column < width; column += WARP) {
      const float term = dense[row * width + column];
      for (int64 at = start; at < end; ++at) {
        atomicAdd(result + columns[at] * width + column, (values ? values[at] : 1.f) * term);
      }
    }
  }
}
