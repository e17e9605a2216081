// Small kernels, right and wrong, that show what the emulator computes and what it catches.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(64) scale(float* data, int64 count, float factor) {
  if (thread_number() < count) data[thread_number()] *= factor;
}

// Writes a row of results for each thread of one warp.
extern "C" __global__ void collectives(int* results) {
  const int lane = lane_number();
  int* row = results + 8 * lane;
  row[0] = lane_sum<8>(lane);
  row[1] = __shfl_sync(ALL_LANES, lane, 3, 16);
  row[2] = __shfl_up_sync(ALL_LANES, lane, 2, 8);
  row[3] = __shfl_down_sync(ALL_LANES, lane, 5);
  row[4] = __ballot_sync(ALL_LANES, lane < 3);
  row[5] = __popc(__match_any_sync(ALL_LANES, lane / 5));
  row[6] = __syncthreads_count(lane % 4 == 0);
  const uint32 half = lane < 16 ? 0xffffu : 0xffff0000u;
  row[7] = __shfl_xor_sync(half, lane, 1);
}

// Each block reverses its own 64 values through both kinds of shared memory.
extern "C" __global__ void reverse(float* data, bool with_barrier) {
  __shared__ float fixed[64];
  extern __shared__ float dynamic[];
  fixed[threadIdx.x] = dynamic[threadIdx.x] = data[thread_number()];
  if (with_barrier) __syncthreads();
  data[thread_number()] = (fixed[63 - threadIdx.x] + dynamic[63 - threadIdx.x]) / 2;
}

extern "C" __global__ void misbehave(int* data, int64 how) {
  __shared__ int table[4];
  extern __shared__ float dynamic[];
  switch (how) {
    case 0:
      if (lane_number() < 31) data[0] = __shfl_sync(ALL_LANES, 1, 0);
      __syncthreads();
      break;
    case 1:
      if (threadIdx.x < 32) {
        __syncthreads();
      } else {
        __syncthreads();
      }
      break;
    case 2: data[0] = table[threadIdx.x]; break;
    case 3: dynamic[threadIdx.x] = 0; break;
    case 4: data[threadIdx.x] = 0; break;
    case 5: *(int4*)(data + 1) = make_int4(1, 2, 3, 4); break;
    case 6: while (atomicCAS(data, 1, 2) != 1) __nanosleep(10); break;
  }
}
