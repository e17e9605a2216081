// An item tile in shared memory, and the updates that many warps make to it at once.
//
// Numbers are int32 multiples of a `unit`, because integer atomics on shared memory are native
// and float ones are retry loops. Every read checks that its numbers lie within LIMIT, which is
// half of their range, so that no atomic's result is waited for. To wrap round unseen, the
// updates under way at one time would have to move a number by twice LIMIT.
//
// The 32 lanes of an atomic must fall in 32 different banks, and there are two ways to that:
//   LANE_MAJOR  a row is stored as [4, QUADS], and each group of a warp takes its quads in
//               another order. It needs a WIDTH that is a multiple of 128.
//   otherwise   a row is stored as [QUADS, 4], and each quarter of a warp takes a quad's numbers
//               in another order, which costs eight selects for each quad.
#pragma once
#include "common.cuh"

constexpr int QUADS = WIDTH / 4;  // float4s in a row
constexpr float LIMIT = 1 << 30;
constexpr bool CONSTRAINED = HAS_L1 || NON_NEGATIVE;
static_assert(!LANE_MAJOR || QUADS % WARP == 0, "a lane-major row must span the banks evenly");

struct Decay {
  float per_rating, per_row, bias;
};

struct alignas(16) TileTerms {
  int bias_change;  // fixed point; the bias itself may lie far outside that range
  float first_bias, factor_decay, bias_decay;
};

__device__ inline float largest_of(float so_far, float4 q) {
  return fmaxf(fmaxf(fmaxf(so_far, fabsf(q.x)), fmaxf(fabsf(q.y), fabsf(q.z))), fabsf(q.w));
}

__device__ inline float constrain(float factor, float l1_step) {
  if (HAS_L1) factor = copysignf(fmaxf(fabsf(factor) - l1_step, 0.f), factor);
  return NON_NEGATIVE ? fmaxf(factor, 0.f) : factor;
}

__device__ inline void add_fixed(int* number, float change) {
  atomicAdd(number, __float2int_rn(change));
}

// Two clipped changes would add up to an overshoot, so the rule is applied to the latest value.
__device__ inline void add_constrained(int* number, float change, float l1_step) {
  int seen = *(volatile int*)number, expected;
  do {
    expected = seen;
    seen = atomicCAS(number, expected, __float2int_rn(constrain(expected + change, l1_step)));
  } while (seen != expected);
}

struct Tile {
  int* factors;             // [size, WIDTH]
  TileTerms* terms;         // [size]
  const uint32* positions;  // [size]: each slot's row in the item arrays
  int size;

  // Where the number `member`, from 0 to 3, of a row's `quad` lies.
  __device__ int* number(int slot, int quad, int member) const {
    return factors + slot * WIDTH + (LANE_MAJOR ? member * QUADS + quad : quad * 4 + member);
  }

  // In the tile's units.
  __device__ float4 read(int slot, int quad) const {
    if (LANE_MAJOR) {
      return make_float4(*number(slot, quad, 0), *number(slot, quad, 1), *number(slot, quad, 2),
                         *number(slot, quad, 3));
    }
    const int4 fixed = *(const int4*)number(slot, quad, 0);
    return make_float4(fixed.x, fixed.y, fixed.z, fixed.w);
  }

  __device__ void add(int slot, int quad, float4 change, float l1_step) const {
    const int quarter = LANE_MAJOR ? 0 : lane_number() / 8;
    if (quarter & 1) change = make_float4(change.y, change.x, change.w, change.z);
    if (quarter & 2) change = make_float4(change.z, change.w, change.x, change.y);
    const float changes[4] = {change.x, change.y, change.z, change.w};
#pragma unroll
    for (int turn = 0; turn < 4; turn++) {
      int* target = number(slot, quad, turn ^ quarter);
      if (CONSTRAINED) {
        add_constrained(target, changes[turn], l1_step);
      } else {
        add_fixed(target, changes[turn]);
      }
    }
  }

  // The whole block calls this and `store`. Both raise `largest` to the numbers that they meet.
  __device__ void load(const float* item_factors, const float2* item_terms, Decay decay,
                       float per_unit, float& largest) const {
    for (int i = threadIdx.x; i < size * QUADS; i += blockDim.x) {
      const int slot = i / QUADS, quad = i % QUADS;
      const float4 q = ((const float4*)item_factors)[(int64)positions[slot] * QUADS + quad];
      const float members[4] = {q.x * per_unit, q.y * per_unit, q.z * per_unit, q.w * per_unit};
#pragma unroll
      for (int member = 0; member < 4; member++) {
        *number(slot, quad, member) = __float2int_rn(members[member]);
        if (!(fabsf(members[member]) < LIMIT)) largest = LIMIT;  // also for a NaN
      }
    }
    for (int slot = threadIdx.x; slot < size; slot += blockDim.x) {
      const float2 item = item_terms[positions[slot]];
      terms[slot] = {0, item.x, decay.per_rating + decay.per_row * item.y, decay.bias * item.y};
    }
  }

  __device__ void store(float* item_factors, float2* item_terms, float unit, float& largest) const {
    for (int i = threadIdx.x; i < size * QUADS; i += blockDim.x) {
      const float4 q = read(i / QUADS, i % QUADS);
      largest = largest_of(largest, q);
      ((float4*)item_factors)[(int64)positions[i / QUADS] * QUADS + i % QUADS] =
          make_float4(q.x * unit, q.y * unit, q.z * unit, q.w * unit);
    }
    for (int slot = threadIdx.x; slot < size; slot += blockDim.x) {
      const float change = terms[slot].bias_change;
      largest = fmaxf(largest, fabsf(change));
      item_terms[positions[slot]].x = terms[slot].first_bias + change * unit;
    }
  }
};
