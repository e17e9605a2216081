// Co-clustering's two passes over the ratings, as gpucf/coclustering/kernels.py has them.
//
// Both sides use the same kernels: the users with the matrix, and the items with its transpose.
// Rows are cut into segments of bounded length, so that a long row or a popular item is shared by
// many warps. Segment s is the entries starts[s] to starts[s + 1], all of the row rows[s], and one
// warp owns it. It sums in float32, and adds the result to its row with atomics, the only races.
// Users' results are float32; the items' are float64, because they go on to be summed over ranks.
//
// MULTIPLIES is 1 under I-divergence, and 0 under squared Euclidean distance.
#include "common.cuh"

constexpr int TILE = 16;  // clusters handled in one walk over a segment
constexpr int WARPS = 8;  // in a block

#define SEGMENTS \
  const int64* __restrict__ starts, const uint32* __restrict__ rows, int64 segments, \
      const uint32* __restrict__ others, const float* __restrict__ values

// sums[row, label of other] += (a - b, 1), or (a, b). Each lane has bins of its own in shared
// memory, in its own bank, so the walk needs no atomics.
template <class Sum>
__device__ void add_sums(SEGMENTS, const float* __restrict__ levels,
                         const float* __restrict__ other_levels,
                         const unsigned char* __restrict__ other_labels, int clusters, Sum* sums) {
  __shared__ float all_bins[WARPS][2 * TILE][WARP];
  float(*bins)[WARP] = all_bins[threadIdx.x / WARP];
  const int lane = lane_number();
  for (int bin = 0; bin < 2 * TILE; bin++) bins[bin][lane] = 0;

  for (int64 segment = warp_number(); segment < segments; segment += warp_count()) {
    const int64 row = rows[segment], start = starts[segment], end = starts[segment + 1];
    const float level = levels[row];
    for (int tile = 0; tile < clusters; tile += TILE) {
#pragma unroll 4
      for (int64 at = start + lane; at < end; at += WARP) {
        const uint32 other = __ldcs(others + at), place = other_labels[other] - tile;
        const float value = __ldcs(values + at), other_level = other_levels[other];
        if (place < TILE) {
          bins[2 * place][lane] += MULTIPLIES ? value : value - level - other_level;
          bins[2 * place + 1][lane] += MULTIPLIES ? level * other_level : 1.0f;
        }
      }
      __syncwarp();
      float total = 0;  // lane n empties bin n of every lane, beginning at its own bank
      for (int step = 0; step < WARP; step++) {
        total += bins[lane][lane ^ step];
        bins[lane][lane ^ step] = 0;
      }
      __syncwarp();
      if (total != 0) atomicAdd(sums + 2 * (row * clusters + tile) + lane, (Sum)total);
    }
  }
}

// The logarithm is one instruction here, which costs less than reading a second table.
__device__ inline float cost_of(float value, float fixed, float candidate) {
  const float error = value - fixed - candidate;
  return MULTIPLIES ? fixed * candidate - value * __logf(candidate) : error * error;
}

// costs[row, c] += the cost of each rating under candidates[other, c]. A warp loads 32 ratings at
// once, one to a lane, and passes them round by shuffles. Four lanes then share a rating, with four
// candidates each, so a tile of the candidates is one 64-byte read.
template <class Sum>
__device__ void add_costs(SEGMENTS, const float* __restrict__ fixed, int fixed_width,
                          const float* __restrict__ candidates, int width,
                          const unsigned char* __restrict__ other_labels, Sum* costs) {
  constexpr int LANES = TILE / 4, GROUPS = WARP / LANES;
  const int lane = lane_number();
  for (int64 segment = warp_number(); segment < segments; segment += warp_count()) {
    const int64 row = rows[segment], start = starts[segment];
    const int length = starts[segment + 1] - start;
    const float* own = fixed + row * fixed_width;
    for (int column = 4 * (lane % LANES); column < width; column += TILE) {
      float totals[4] = {};
#pragma unroll 1
      for (int first = 0; first < length; first += WARP) {
        // Lanes past the end repeat the last rating, so that no load is under a branch.
        const int64 at = start + min(first + lane, length - 1);
        const uint32 lane_other = __ldcs(others + at);
        const float lane_value = __ldcs(values + at), lane_term = own[other_labels[lane_other]];
        float4 fours[LANES];
#pragma unroll
        for (int turn = 0; turn < LANES; turn++) {
          const int64 other = __shfl_sync(ALL_LANES, lane_other, turn * GROUPS + lane / LANES);
          fours[turn] = *(const float4*)(candidates + other * width + column);
        }
#pragma unroll
        for (int turn = 0; turn < LANES; turn++) {
          const int source = turn * GROUPS + lane / LANES;
          const float value = __shfl_sync(ALL_LANES, lane_value, source);
          const float term = __shfl_sync(ALL_LANES, lane_term, source);
          if (first + source < length) {
            totals[0] += cost_of(value, term, fours[turn].x);
            totals[1] += cost_of(value, term, fours[turn].y);
            totals[2] += cost_of(value, term, fours[turn].z);
            totals[3] += cost_of(value, term, fours[turn].w);
          }
        }
      }
#pragma unroll
      for (int member = 0; member < 4; member++) {
        const float total = sum_over_groups<LANES>(totals[member]);
        if (lane / LANES == member) atomicAdd(costs + row * width + column + member, (Sum)total);
      }
    }
  }
}

#define PASSES(side, Sum) \
  extern "C" __global__ void __launch_bounds__(WARPS* WARP) \
      side##_sums(SEGMENTS, const float* levels, const float* other_levels, \
                  const unsigned char* other_labels, int clusters, Sum* sums) { \
    add_sums(starts, rows, segments, others, values, levels, other_levels, other_labels, \
             clusters, sums); \
  } \
  extern "C" __global__ void side##_costs(SEGMENTS, const float* fixed, int fixed_width, \
                                          const float* candidates, int width, \
                                          const unsigned char* other_labels, Sum* costs) { \
    add_costs(starts, rows, segments, others, values, fixed, fixed_width, candidates, width, \
              other_labels, costs); \
  }

PASSES(user, float)
PASSES(item, double)

// Deals the ratings out to their items. `cursors` begins as each item's first place. An item's
// ratings arrive in no fixed order, though roughly by user.
extern "C" __global__ void transpose(SEGMENTS, int64* cursors, uint32* users, float* moved_values) {
  for (int64 segment = warp_number(); segment < segments; segment += warp_count()) {
    for (int64 at = starts[segment] + lane_number(); at < starts[segment + 1]; at += WARP) {
      const uint64 place = atomicAdd((uint64*)cursors + others[at], 1ull);
      users[place] = rows[segment];
      moved_values[place] = values[at];
    }
  }
}
