// An item tile in shared memory, and the updates that many warps make to it at once.
//
// Numbers are int32 multiples of a `unit`, because integer atomics on shared memory are native
// and float ones are retry loops. Each change returns a word whose top bit says that a number
// left [-2^30, 2^30). One step from inside that range cannot wrap back into it, so an overflow
// is never missed.
#pragma once
#include "common.cuh"

constexpr int QUADS = WIDTH / 4;  // float4s in a row
constexpr uint32 OVERFLOWED = 1u << 31;
constexpr bool CONSTRAINED = HAS_L1 || NON_NEGATIVE;

struct Decay {
  float per_rating, per_row, bias;
};

struct alignas(16) TileTerms {
  int bias_change;  // fixed point; the bias itself may lie far outside that range
  float first_bias, factor_decay, bias_decay;
};

__device__ inline uint32 range_check(uint32 number) { return number + (1u << 30); }

__device__ inline float constrain(float factor, float l1_step) {
  if (HAS_L1) factor = copysignf(fmaxf(fabsf(factor) - l1_step, 0.f), factor);
  return NON_NEGATIVE ? fmaxf(factor, 0.f) : factor;
}

__device__ inline uint32 add_fixed(int* number, float change) {
  const int rounded = __float2int_rn(change);
  return range_check((uint32)atomicAdd(number, rounded) + (uint32)rounded);
}

// Two clipped changes would add up to an overshoot, so the rule is applied to the latest value.
__device__ inline uint32 add_constrained(int* number, float change, float l1_step) {
  int seen = *(volatile int*)number, expected, updated;
  do {
    expected = seen;
    updated = __float2int_rn(constrain(expected + change, l1_step));
    seen = atomicCAS(number, expected, updated);
  } while (seen != expected);
  return range_check(updated);
}

// Adds to four neighbouring numbers. Each quarter of the warp takes them in another order, so
// that the 32 lanes of one atomic fall in 32 different banks.
__device__ inline uint32 add_quad(int4* quad, float4 change, float l1_step) {
  const int quarter = lane_number() / 8;
  if (quarter & 1) change = make_float4(change.y, change.x, change.w, change.z);
  if (quarter & 2) change = make_float4(change.z, change.w, change.x, change.y);
  const float changes[4] = {change.x, change.y, change.z, change.w};
  uint32 checks = 0;
#pragma unroll
  for (int turn = 0; turn < 4; turn++) {
    int* number = (int*)quad + (turn ^ quarter);
    checks |= CONSTRAINED ? add_constrained(number, changes[turn], l1_step)
                          : add_fixed(number, changes[turn]);
  }
  return checks;
}

struct Tile {
  int4* factors;            // [size, QUADS]
  TileTerms* terms;         // [size]
  const uint32* positions;  // [size]: each slot's row in the item arrays
  int size;

  // The whole block calls this and `store`.
  __device__ uint32 load(const float* item_factors, const float2* item_terms, Decay decay,
                         float per_unit) const {
    uint32 checks = 0;
    for (int i = threadIdx.x; i < size * QUADS; i += blockDim.x) {
      const float4 q =
          ((const float4*)item_factors)[(int64)positions[i / QUADS] * QUADS + i % QUADS];
      const int4 fixed = make_int4(__float2int_rn(q.x * per_unit), __float2int_rn(q.y * per_unit),
                                   __float2int_rn(q.z * per_unit), __float2int_rn(q.w * per_unit));
      factors[i] = fixed;
      checks |=
          range_check(fixed.x) | range_check(fixed.y) | range_check(fixed.z) | range_check(fixed.w);
      if (isnan(q.x + q.y + q.z + q.w)) checks |= OVERFLOWED;
    }
    for (int slot = threadIdx.x; slot < size; slot += blockDim.x) {
      const float2 item = item_terms[positions[slot]];
      terms[slot] = {0, item.x, decay.per_rating + decay.per_row * item.y, decay.bias * item.y};
    }
    return checks;
  }

  __device__ void store(float* item_factors, float2* item_terms, float unit) const {
    for (int i = threadIdx.x; i < size * QUADS; i += blockDim.x) {
      const int4 q = factors[i];
      ((float4*)item_factors)[(int64)positions[i / QUADS] * QUADS + i % QUADS] =
          make_float4(q.x * unit, q.y * unit, q.z * unit, q.w * unit);
    }
    for (int slot = threadIdx.x; slot < size; slot += blockDim.x) {
      item_terms[positions[slot]].x = terms[slot].first_bias + terms[slot].bias_change * unit;
    }
  }
};
