// One round of FPSGD: the update of gpucf/backends/fpsgd_protocol.py, once for each rating.
//
// A CUDA block takes an item tile into shared memory, and visits the user stripes one at a time
// under their locks. So it works on one matrix block, and holds both its stripes alone.
// A group of LANES lanes takes a run, which is one user's ratings in that block, and keeps the
// user's row in registers; a lane owns every LANES-th float4 of it.
//
// Writes the factors and biases of both sides, and adds to `loss`, which becomes infinite if
// the tile's fixed point overflows. User rows never race. Groups do share item rows, through
// atomics: a slope may be a few updates old, but no update is lost.
//
// Constants: WIDTH (a multiple of 4 LANES), LANES (8, 16 or 32), LOSS (a name in losses.cuh),
// HAS_L1, NON_NEGATIVE, PREFETCH, THREADS, BLOCKS_PER_MULTIPROCESSOR.
#include "common.cuh"
#include "losses.cuh"
#include "sgd_tile.cuh"
#include "stripes.cuh"

constexpr int LANE_QUADS = QUADS / LANES;
constexpr int GROUPS = WARP / LANES;
static_assert(LANE_QUADS * LANES * 4 == WIDTH, "a row must divide evenly among a group's lanes");

// Filled by `_step_argument` in fpsgd.py.
struct Step {
  float rate, bias_rate;
  Decay user_decay, item_decay;
  float intercept;
  float l1_step;
  float unit, per_unit;  // of the tile's fixed point
  float staleness;       // how many updates of one item may be under way at once
};

// What blocking.cu made, and the rows that the runs belong to.
struct Runs {
  const int64* starts;
  const uint32* users;
  const uint2* entries;  // x: the item's slot in its tile; y: the bits of the value
  float4* user_factors;
  float2* user_terms;
};

// A lane's share of a run. With `length` 0 it is idle, and all zeros.
struct Run {
  float4 factors[LANE_QUADS];
  float2 terms;
  const uint2* entries;
  uint2 entry;  // this lane's among the next LANES
  uint32 user;
  int length;
};

__device__ inline int group_lane() { return threadIdx.x % LANES; }

// Another multiprocessor wrote these rows last and L1 is not coherent, so they bypass it.
__device__ inline Run load_run(const Runs& runs, int64 number, bool exists) {
  Run run = {};
  if (!exists) return run;
  const int64 start = __ldg(runs.starts + number);
  run.user = __ldg(runs.users + number);
  run.length = __ldg(runs.starts + number + 1) - start;
  run.entries = runs.entries + start;
  const float4* row = runs.user_factors + (int64)run.user * QUADS + group_lane();
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) run.factors[k] = __ldcg(row + k * LANES);
  run.terms = __ldcg(runs.user_terms + run.user);
  if (group_lane() < run.length) run.entry = __ldg(run.entries + group_lane());
  return run;
}

__device__ inline void store_run(const Runs& runs, const Run& run) {
  if (run.length == 0) return;
  float4* row = runs.user_factors + (int64)run.user * QUADS + group_lane();
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) __stcg(row + k * LANES, run.factors[k]);
  if (group_lane() == 0) __stcg(&runs.user_terms[run.user].x, run.terms.x);
}

// a x + b y
__device__ inline float4 blend(float a, float4 x, float b, float4 y) {
  return make_float4(a * x.x + b * y.x, a * x.y + b * y.y, a * x.z + b * y.z, a * x.w + b * y.w);
}

struct Tally {
  float loss;
  uint32 checks;
};

// One rating for each group of the warp. The whole warp calls it, for the sake of the shuffles.
__device__ inline void update(Run& run, const Tile& tile, int slot, float value, bool active,
                              const Step& step, Tally& tally) {
  int4* item_row = tile.factors + slot * QUADS + group_lane();
  const TileTerms item = tile.terms[slot];
  const float item_bias = item.first_bias + item.bias_change * step.unit;
  float4 q[LANE_QUADS];  // in units
  float dot = 0.f;
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) {
    const int4 fixed = item_row[k * LANES];
    const float4 p = run.factors[k];
    q[k] = make_float4(fixed.x, fixed.y, fixed.z, fixed.w);
    dot += p.x * q[k].x + p.y * q[k].y + p.z * q[k].z + p.w * q[k].w;
  }
  // Only the first lane counts the biases: lanes might read the item's at different moments.
  const float biases = group_lane() == 0 ? step.intercept + run.terms.x + item_bias : 0.f;
  const Fit fit = LOSS(lane_sum<LANES>(dot * step.unit + biases), value);
  if (!active) return;

  const float pull = step.rate * fit.slope;
  const float keep = 1.f - step.user_decay.per_rating - step.user_decay.per_row * run.terms.y;
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) {
    const float4 change = blend(pull * step.per_unit, run.factors[k], -item.factor_decay, q[k]);
    tally.checks |= add_quad(item_row + k * LANES, change, step.l1_step * step.per_unit);
    const float4 p = blend(keep, run.factors[k], pull * step.unit, q[k]);
    run.factors[k] = make_float4(constrain(p.x, step.l1_step), constrain(p.y, step.l1_step),
                                 constrain(p.z, step.l1_step), constrain(p.w, step.l1_step));
  }
  if (group_lane() == 0) {
    const float bias_pull = step.bias_rate * fit.slope;
    const float change = (bias_pull - item.bias_decay * item_bias) * step.per_unit;
    tally.checks |= add_fixed(&tile.terms[slot].bias_change, change);
    run.terms.x = (1.f - step.user_decay.bias * run.terms.y) * run.terms.x + bias_pull;
    tally.loss += fit.loss;
  }
}

// A warp's groups go in step. Neighbouring runs are of about one length, so few of them idle.
__device__ inline void train_run(Run& run, const Tile& tile, const Step& step, Tally& tally) {
  int longest = run.length;
#pragma unroll
  for (int distance = LANES; distance < WARP; distance *= 2) {
    longest = max(longest, __shfl_xor_sync(ALL_LANES, longest, distance));
  }
#pragma unroll 1
  for (int done = 0; done < longest; done++) {
    if (done > 0 && done % LANES == 0 && done + group_lane() < run.length) {
      run.entry = __ldg(run.entries + done + group_lane());
    }
    const int slot = __shfl_sync(ALL_LANES, run.entry.x, done % LANES, LANES);
    const float value = __uint_as_float(__shfl_sync(ALL_LANES, run.entry.y, done % LANES, LANES));
    update(run, tile, slot, value, done < run.length, step, tally);
  }
}

// Warps claim runs from `claimed` until the block has none. At most `width` groups work at once.
__device__ inline void train_block(const Runs& runs, int64 first, int count, int* claimed, int width,
                                   const Tile& tile, const Step& step, Tally& tally) {
  const int groups = min(GROUPS, width), group = lane_number() / LANES;
  const int warps = min(width / groups, (int)blockDim.x / WARP), warp = threadIdx.x / WARP;
  int number = warp * groups;
  if (warp >= warps || number >= count) return;
  const auto load = [&] {
    return load_run(runs, first + number + group, group < groups && number + group < count);
  };
  Run run = load();
  while (number < count) {
    if (lane_number() == 0) number = warps * groups + atomicAdd(claimed, groups);
    number = __shfl_sync(ALL_LANES, number, 0);
    Run next;
    if (PREFETCH) next = load();  // a user has one run in a block, so the row cannot go stale
    train_run(run, tile, step, tally);
    store_run(runs, run);
    run = PREFETCH ? next : load();
  }
}

// A tile's stripes are dealt among `rounds` launches, so that its updates spread over the epoch.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
train_round(float4* user_factors, float2* user_terms, float* item_factors, float2* item_terms,
            const int64* tile_starts, const uint32* tile_positions, const float* tile_hot_shares,
            const int64* block_runs, const int64* run_starts, const uint32* run_users,
            const uint2* entries, int* locks, int* tickets, double* loss, Step step, uint64 key,
            int tiles, int stripes, int round, int rounds) {
  extern __shared__ int4 tile_memory[];
  __shared__ StripeQueue queue;
  __shared__ int ticket, claimed;
  __shared__ double warp_losses[THREADS / WARP];
  const Runs runs = {run_starts, run_users, entries, user_factors, user_terms};
  Tally tally = {};
  if (lane_number() == 0) warp_losses[threadIdx.x / WARP] = 0;

  while (true) {
    if (threadIdx.x == 0) {
      ticket = atomicAdd(tickets + round, 1);
      queue.reset(draw(draw(key, round), ticket));
    }
    __syncthreads();
    if (ticket >= tiles) break;
    const int number = (ticket + below(mix(key), tiles)) % tiles;
    const int size = tile_starts[number + 1] - tile_starts[number];
    const Tile tile = {tile_memory, (TileTerms*)(tile_memory + size * QUADS),
                       tile_positions + tile_starts[number], size};
    const int64* blocks = block_runs + (int64)number * stripes;
    // Many stale slopes on one popular item add up to one step that is too long.
    const int width = fmaxf(1.f, fminf(__fdividef(step.staleness, tile_hot_shares[number]), THREADS));

    tally.checks |= tile.load(item_factors, item_terms, step.item_decay, step.per_unit);
    for (int stripe = threadIdx.x; stripe < stripes; stripe += blockDim.x) {
      const bool is_due = below(draw(key, (int64)number * stripes + stripe), rounds) == round;
      if (is_due && blocks[stripe] < blocks[stripe + 1]) queue.add(stripe);
    }
    while (true) {
      __syncthreads();
      if (threadIdx.x == 0) {
        queue.take_next(locks);
        claimed = 0;
      }
      __syncthreads();
      const int stripe = queue.held;
      if (stripe == NO_STRIPE) break;
      const int64 first = blocks[stripe];
      train_block(runs, first, blocks[stripe + 1] - first, &claimed, width, tile, step, tally);
      const float block_loss = lane_sum(tally.loss);
      if (lane_number() == 0) warp_losses[threadIdx.x / WARP] += block_loss;
      tally.loss = 0.f;
    }
    tile.store(item_factors, item_terms, step.unit);
    __syncthreads();
  }
  if (lane_number() == 0) atomicAdd(loss, warp_losses[threadIdx.x / WARP]);
  if (tally.checks & OVERFLOWED) atomicAdd(loss, (double)__int_as_float(0x7f800000));
}
