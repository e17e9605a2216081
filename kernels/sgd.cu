// One round of FPSGD: the update of gpucf/fpsgd/kernels.py, once for each rating.
//
// A CUDA block takes an item tile into shared memory, and visits the user stripes one at a time
// under their locks. So it works on one matrix block, and holds both its stripes alone.
// A group of LANES lanes takes a run, which is one user's ratings in that block, and keeps the
// user's row in registers.
//
// Writes the factors and biases of both sides, and adds to `loss`, which becomes infinite if
// the tile's fixed point overflows. User rows never race. Groups do share item rows, through
// atomics: a slope may be a few updates old, but no update is lost.
//
// Constants: WIDTH (a multiple of 4 LANES), LANES (8, 16 or 32), LOSS (a name in losses.cuh),
// RANKING, HAS_L1, NON_NEGATIVE, PREFETCH, LANE_MAJOR, THREADS, BLOCKS_PER_MULTIPROCESSOR.
#include "common.cuh"
#include "sgd_update.cuh"
#include "stripes.cuh"

// What blocking.cu made, and the rows that the runs belong to.
struct Runs {
  const int64* starts;
  const uint32* users;
  const uint2* entries;
  float4* user_factors;
  float2* user_terms;
};

// A lane's share of a run. With `length` 0 it is idle, and all zeros.
struct Run {
  User user;
  const uint2* entries;
  uint2 entry;  // this lane's among the next LANES
  uint32 position;
  int length;
};

// Another multiprocessor wrote these rows last and L1 is not coherent, so they bypass it.
__device__ inline Run load_run(const Runs& runs, int64 number, bool exists) {
  Run run = {};
  if (!exists) return run;
  const int64 start = __ldg(runs.starts + number);
  run.position = __ldg(runs.users + number);
  run.length = __ldg(runs.starts + number + 1) - start;
  run.entries = runs.entries + start;
  const float4* row = runs.user_factors + (int64)run.position * QUADS;
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) run.user.factors[k] = __ldcg(row + own_quad(k));
  run.user.terms = __ldcg(runs.user_terms + run.position);
  if (group_lane() < run.length) run.entry = __ldg(run.entries + group_lane());
  return run;
}

__device__ inline void store_run(const Runs& runs, const Run& run) {
  if (run.length == 0) return;
  float4* row = runs.user_factors + (int64)run.position * QUADS;
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) __stcg(row + own_quad(k), run.user.factors[k]);
  if (group_lane() == 0) __stcg(&runs.user_terms[run.position].x, run.user.terms.x);
}

__device__ inline uint2 shuffled(uint2 entry, int source) {
  return make_uint2(__shfl_sync(ALL_LANES, entry.x, source, LANES),
                    __shfl_sync(ALL_LANES, entry.y, source, LANES));
}

// A warp's groups go in step. Neighbouring runs are of about one length, so few of them idle.
__device__ inline void train_run(Run& run, const Tile& tile, const Step& step, Tally& tally) {
  int longest = run.length;
#pragma unroll
  for (int distance = LANES; distance < WARP; distance *= 2) {
    longest = max(longest, __shfl_xor_sync(ALL_LANES, longest, distance));
  }
  uint2 entries = run.entry;
  int done = 0;
#pragma unroll 1
  while (true) {
    const int end = min(done + LANES, longest);
#pragma unroll 1
    do {  // a shuffle takes its source modulo LANES
      const uint2 entry = shuffled(entries, done);
      update(run.user, entry, done < run.length, tile, step, tally);
    } while (++done < end);
    if (done >= longest) return;
    if (done + group_lane() < run.length) entries = __ldg(run.entries + done + group_lane());
    // This shuffle changes nothing, but waits for the load here. A wait in the loop above would
    // also be one for the next run's row, whose loads share a scoreboard with this one.
    entries = shuffled(entries, group_lane());
  }
}

// Warps claim runs from `claimed` until the block has none. At most `crowd` groups work at once.
__device__ inline void train_block(const Runs& runs, int64 first, int count, int* claimed,
                                   int crowd, const Tile& tile, const Step& step, Tally& tally) {
  const int groups = min(GROUPS, crowd), group = lane_number() / LANES;
  const int warps = min(crowd / groups, (int)blockDim.x / WARP), warp = threadIdx.x / WARP;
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
                const int64* tile_starts, const uint32* tile_positions,
                const float* tile_hot_shares, const int64* block_runs, const int64* run_starts,
                const uint32* run_users, const uint2* entries, int* locks, int* tickets,
                double* loss, Step step, uint64 key, int tiles, int stripes, int round,
                int rounds) {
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
    const Tile tile = {(int*)tile_memory, (TileTerms*)(tile_memory + size * QUADS),
                       tile_positions + tile_starts[number], size};
    const int64* blocks = block_runs + (int64)number * stripes;
    // Many stale slopes on one popular item add up to one step that is too long.
    const int crowd =
        fmaxf(1.f, fminf(__fdividef(step.staleness, tile_hot_shares[number]), THREADS));

    tile.load(item_factors, item_terms, step.item_decay, step.per_unit, tally.largest);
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
      train_block(runs, first, blocks[stripe + 1] - first, &claimed, crowd, tile, step, tally);
      const float block_loss = lane_sum(tally.loss);
      if (lane_number() == 0) warp_losses[threadIdx.x / WARP] += block_loss;
      tally.loss = 0.f;
    }
    tile.store(item_factors, item_terms, step.unit, tally.largest);
    __syncthreads();
  }
  if (lane_number() == 0) atomicAdd(loss, warp_losses[threadIdx.x / WARP]);
  if (tally.largest >= LIMIT) atomicAdd(loss, (double)__int_as_float(0x7f800000));
}
