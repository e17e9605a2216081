// The update for one rating, made by a group of LANES lanes. A lane owns every LANES-th float4
// of both rows. The whole warp calls these functions, for the sake of the shuffles.
#pragma once
#include "common.cuh"
#include "losses.cuh"
#include "sgd_tile.cuh"

constexpr int GROUPS = WARP / LANES;
constexpr int LANE_QUADS = QUADS / LANES;
static_assert(LANE_QUADS * LANES * 4 == WIDTH, "a row must divide evenly among a group's lanes");

// Filled by `_step_argument` in gpucf/fpsgd/cuda/passes.py.
struct Step {
  float rate, bias_rate;
  Decay user_decay, item_decay;
  float intercept;
  float l1_step;
  float unit, per_unit;  // of the tile's fixed point
  float staleness;       // how many updates of one item may be under way at once
};

// A lane's share of a user. Only the group's first lane keeps the bias up to date.
struct User {
  float4 factors[LANE_QUADS];
  float2 terms;  // x: the bias; y: 1 / the user's ratings
};

// A lane's share of an item, as it was when read.
struct Item {
  float4 factors[LANE_QUADS];  // in the tile's units
  TileTerms terms;
  float bias;
  int slot;
};

struct Tally {
  float loss;
  float largest;  // of the tile's numbers that this lane has read
};

__device__ inline int group_lane() { return threadIdx.x % LANES; }

// The quad of a row that a lane keeps in its `k`-th place.
__device__ inline int own_quad(int k) {
  const int group = LANE_MAJOR ? lane_number() / LANES : 0;
  return k / GROUPS * WARP + (k % GROUPS ^ group) * LANES + group_lane();
}

// a x + b y
__device__ inline float4 blend(float a, float4 x, float b, float4 y) {
  return make_float4(a * x.x + b * y.x, a * x.y + b * y.y, a * x.z + b * y.z, a * x.w + b * y.w);
}

__device__ inline Item read_item(const Tile& tile, int slot, const Step& step, Tally& tally) {
  Item item;
  item.slot = slot;
  item.terms = tile.terms[slot];
  item.bias = item.terms.first_bias + item.terms.bias_change * step.unit;
  tally.largest = fmaxf(tally.largest, fabsf(item.terms.bias_change));
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) {
    item.factors[k] = tile.read(slot, own_quad(k));
    tally.largest = largest_of(tally.largest, item.factors[k]);
  }
  return item;
}

__device__ inline float score(const User& user, const Item& item, const Step& step) {
  float dot = 0.f;
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) {
    const float4 p = user.factors[k], q = item.factors[k];
    dot += p.x * q.x + p.y * q.y + p.z * q.z + p.w * q.w;
  }
  // One lane counts the biases: lanes might read the item's at different moments.
  const float biases = group_lane() == 0 ? step.intercept + user.terms.x + item.bias : 0.f;
  return lane_sum<LANES>(dot * step.unit + biases);
}

// Moves `user` toward `item`, and the tile's item toward `scored`, the user as it was scored.
__device__ inline void descend(User& user, const User& scored, const Item& item, float slope,
                               const Tile& tile, const Step& step) {
  const float pull = step.rate * slope;
  const float keep = 1.f - step.user_decay.per_rating - step.user_decay.per_row * user.terms.y;
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) {
    const float4 q = item.factors[k];
    const float4 change =
        blend(pull * step.per_unit, scored.factors[k], -item.terms.factor_decay, q);
    tile.add(item.slot, own_quad(k), change, step.l1_step * step.per_unit);
    const float4 p = blend(keep, user.factors[k], pull * step.unit, q);
    user.factors[k] = make_float4(constrain(p.x, step.l1_step), constrain(p.y, step.l1_step),
                                  constrain(p.z, step.l1_step), constrain(p.w, step.l1_step));
  }
  if (group_lane() == 0) {
    const float bias_pull = step.bias_rate * slope;
    const float change = (bias_pull - item.terms.bias_decay * item.bias) * step.per_unit;
    add_fixed(&tile.terms[item.slot].bias_change, change);
    user.terms.x = (1.f - step.user_decay.bias * user.terms.y) * user.terms.x + bias_pull;
  }
}

#if RANKING
// `entry` is four 16-bit slots, from the low bits up: the clicked item's, then the negatives'.
__device__ inline void update(User& user, uint2 entry, bool active, const Tile& tile,
                              const Step& step, Tally& tally) {
  const uint64 slots = (uint64)entry.y << 32 | entry.x;
  const auto member = [&](int m) { return read_item(tile, slots >> 16 * m & 0xffff, step, tally); };
  float scores[4];
#pragma unroll
  for (int m = 0; m < 4; m++) scores[m] = score(user, member(m), step);
  if (!active) return;
  // Every lane of the group holds the same bits of a score, so all pick the same rival.
  const float chance = below(draw(slots, __float_as_uint(scores[0])), 1 << 16) * (1.f / (1 << 16));
  int rival;
  const Fit fit = softmax(scores, chance, rival);
  if (group_lane() == 0) tally.loss += fit.loss;
  const User scored = user;
  // Four rows would not fit in registers, so these two are read again.
  descend(user, scored, member(0), fit.slope, tile, step);
  descend(user, scored, member(rival), -fit.slope, tile, step);
}
#else
// `entry` is the item's slot (x) and the bits of the value (y).
__device__ inline void update(User& user, uint2 entry, bool active, const Tile& tile,
                              const Step& step, Tally& tally) {
  const Item item = read_item(tile, entry.x, step, tally);
  const Fit fit = LOSS(score(user, item, step), __uint_as_float(entry.y));
  if (!active) return;
  if (group_lane() == 0) tally.loss += fit.loss;
  descend(user, User(user), item, fit.slope, tile, step);
}
#endif
