// The baseline: lock-free SGD over shuffled ratings, a warp for each rating and factors stored in
// half precision, after cuMF_SGD (Xie et al. 2017). It has the product's update and 128 factors.
//
// Warps race on the rows of both sides, and an update may be overwritten.
#include <cuda_fp16.h>

#include "common.cuh"
#include "losses.cuh"

struct alignas(16) Rating {
  uint32 user, item;  // positions
  float value;
  uint32 unused;
};

struct Pace {
  float rate, bias_rate;
  float user_per_rating, user_per_row, user_bias, item_per_rating, item_per_row, item_bias;
  float intercept;
};

union Halves {
  uint2 bits;
  __half2 pairs[2];
  __device__ Halves() {}
};

// A warp for each user: the ratings in row order, each with a key that sorts into a shuffle.
extern "C" __global__ void list_ratings(const int64* offsets, const uint32* columns,
                                        const float* values, int64 users,
                                        const uint32* user_positions, const uint32* item_positions,
                                        float shift, float scale, Rating* ratings, uint64* keys) {
  for (int64 user = warp_number(); user < users; user += warp_count()) {
    for (int64 at = offsets[user] + lane_number(); at < offsets[user + 1]; at += WARP) {
      ratings[at] = {user_positions[user], item_positions[columns[at]],
                     (values[at] - shift) / scale, 0};
      keys[at] = draw(1, at) << 32 | at;
    }
  }
}

extern "C" __global__ void shuffle(const Rating* ratings, const uint64* keys, int64 count,
                                   Rating* shuffled) {
  for (int64 at = thread_number(); at < count; at += thread_count()) {
    shuffled[at] = ratings[(uint32)keys[at]];
  }
}

// Through L2: a row left in a multiprocessor's L1 would hide the others' updates for long.
__device__ inline float4 load_row(const uint2* rows, uint32 row) {
  Halves halves;
  halves.bits = __ldcg(rows + (int64)row * WARP + lane_number());
  const float2 low = __half22float2(halves.pairs[0]), high = __half22float2(halves.pairs[1]);
  return make_float4(low.x, low.y, high.x, high.y);
}

// Stores keep * own + pull * other.
__device__ inline void store_row(uint2* rows, uint32 row, float keep, float4 own, float pull,
                                 float4 other) {
  Halves halves;
  halves.pairs[0] = __floats2half2_rn(keep * own.x + pull * other.x, keep * own.y + pull * other.y);
  halves.pairs[1] = __floats2half2_rn(keep * own.z + pull * other.z, keep * own.w + pull * other.w);
  __stcg(rows + (int64)row * WARP + lane_number(), halves.bits);
}

// A warp reads 32 ratings at once, and trains on them in turn.
extern "C" __global__ void __launch_bounds__(128, 12)
    hogwild(void* user_halves, float2* user_terms, void* item_halves, float2* item_terms,
            const Rating* ratings, int64 count, Pace pace, double* total_loss) {
  uint2 *user_rows = (uint2*)user_halves, *item_rows = (uint2*)item_halves;
  float loss = 0.f;
  for (uint32 first = warp_number() * WARP; first < count; first += thread_count()) {
    const int batch = min(count - first, (int64)WARP);
    const Rating own = ratings[first + min(lane_number(), batch - 1)];
#pragma unroll 1
    for (int turn = 0; turn < batch; turn++) {
      const uint32 user = __shfl_sync(ALL_LANES, own.user, turn);
      const uint32 item = __shfl_sync(ALL_LANES, own.item, turn);
      const float4 p = load_row(user_rows, user), q = load_row(item_rows, item);
      const float2 u = __ldcg(user_terms + user), i = __ldcg(item_terms + item);
      const float dot = lane_sum(p.x * q.x + p.y * q.y + p.z * q.z + p.w * q.w);
      const Fit fit =
          squared(pace.intercept + u.x + i.x + dot, __shfl_sync(ALL_LANES, own.value, turn));
      const float pull = pace.rate * fit.slope, bias_pull = pace.bias_rate * fit.slope;
      store_row(user_rows, user, 1.f - pace.user_per_rating - pace.user_per_row * u.y, p, pull, q);
      store_row(item_rows, item, 1.f - pace.item_per_rating - pace.item_per_row * i.y, q, pull, p);
      if (lane_number() == 0) {
        __stcg(&user_terms[user].x, (1.f - pace.user_bias * u.y) * u.x + bias_pull);
        __stcg(&item_terms[item].x, (1.f - pace.item_bias * i.y) * i.x + bias_pull);
      }
      loss += fit.loss;
    }
  }
  if (lane_number() == 0) atomicAdd(total_loss, (double)loss);
}
