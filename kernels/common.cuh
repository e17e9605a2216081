// Types and warp-level building blocks that every kernel file shares.
#pragma once

typedef long long int64;
typedef unsigned long long uint64;
typedef unsigned int uint32;

constexpr int WARP = 32;
constexpr uint32 ALL_LANES = 0xffffffffu;

// For grid-stride loops, over threads or over warps. Blocks are one-dimensional.
__device__ inline int64 thread_number() { return (int64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int64 thread_count() { return (int64)gridDim.x * blockDim.x; }
__device__ inline int64 warp_number() { return thread_number() / WARP; }
__device__ inline int64 warp_count() { return thread_count() / WARP; }
__device__ inline int lane_number() { return threadIdx.x % WARP; }

// The sum over each aligned group of `Lanes` lanes, with the same bits in all of them.
// The whole warp must call it.
template <int Lanes = WARP, class Number>
__device__ inline Number lane_sum(Number value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  }
  return value;
}

// The sum over those groups, of the lanes that have the same place in each.
template <int Lanes>
__device__ inline float sum_over_groups(float value) {
#pragma unroll
  for (int distance = Lanes; distance < WARP; distance *= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  }
  return value;
}

// How many of the ascending, unsigned `keys` are below `least`.
template <class Key>
__device__ inline int64 lower_bound(const Key* keys, int64 count, uint64 least) {
  int64 low = 0, high = count;
  while (low < high) {
    const int64 middle = (low + high) / 2;
    if (keys[middle] < least) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The same random streams as gpucf/jit/hashing.py.
__device__ inline uint64 mix(uint64 bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
  return bits ^ (bits >> 31);
}

__device__ inline uint64 draw(uint64 key, uint64 counter) {
  return mix(key + counter * 0x9E3779B97F4A7C15ull);
}

__device__ inline uint32 below(uint64 word, uint32 limit) {
  return (uint32)(((word >> 32) * limit) >> 32);
}
