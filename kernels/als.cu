// The conjugate-gradient stages of gpucf/als/kernels.py, for rows of WIDTH floats. That module
// has the formulas, the shapes and the types.
//
// A warp owns a row, or one *chunk* of the clicks of a long row. It is cut into groups of LANES
// lanes. Each group holds the whole row in registers, a lane every LANES-th float4, and the groups
// take different clicks. Every output has one writer and every sum a fixed order: nothing races.
#include "common.cuh"

constexpr int QUADS = WIDTH / 4;
constexpr int LANES = QUADS <= 8 ? 4 : QUADS <= 16 ? 8 : QUADS <= 32 ? 16 : 32;
constexpr int GROUPS = WARP / LANES;
constexpr int LANE_QUADS = (QUADS + LANES - 1) / LANES;
constexpr int IN_FLIGHT = LANE_QUADS <= 2 ? 4 : LANE_QUADS <= 4 ? 2 : 1;  // clicks of a group
constexpr int THREADS = 256, LEAST_BLOCKS = LANE_QUADS <= 2 ? 2 : 1;  // or ptxas chooses to spill
constexpr float TINY = 1e-30f;
static_assert(WARP % (GROUPS * IN_FLIGHT) == 0, "a batch of clicks must divide into rounds");

#define FOR_EACH_FLOAT(i) _Pragma("unroll") for (int i = 0; i < 4 * LANE_QUADS; i++)

// A lane's share of a vector. What lies past WIDTH is 0.
struct Share {
  float at[4 * LANE_QUADS];
};

__device__ inline int quad_number(int k) { return k * LANES + lane_number() % LANES; }
__device__ inline bool has_quad(int k) { return QUADS % LANES == 0 || quad_number(k) < QUADS; }

__device__ inline Share load(const float4* table, int64 row, bool is_wanted = true) {
  Share share;
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) {
    float4 quad = {};
    if (is_wanted && has_quad(k)) quad = table[row * QUADS + quad_number(k)];
    float* to = share.at + 4 * k;
    to[0] = quad.x, to[1] = quad.y, to[2] = quad.z, to[3] = quad.w;
  }
  return share;
}

// All groups hold the same, so the first one writes.
__device__ inline void store(float4* table, int64 row, const Share& share) {
#pragma unroll
  for (int k = 0; k < LANE_QUADS; k++) {
    const float* from = share.at + 4 * k;
    if (lane_number() < LANES && has_quad(k)) {
      table[row * QUADS + quad_number(k)] = make_float4(from[0], from[1], from[2], from[3]);
    }
  }
}

__device__ inline float dot(const Share& left, const Share& right) {
  float sum = 0;
  FOR_EACH_FLOAT(i) sum += left.at[i] * right.at[i];
  return lane_sum<LANES>(sum);
}

struct Clicks {
  const uint32* columns;
  const unsigned char* codes;
  const float *confidences, *other_scales;
  const float4* others;
};

struct Sums {
  Share products;
  float curvature;
};

// The pass of a stage over the clicks from `start` up to `end`. In stage 0, `direction` is x.
// The warp reads 32 clicks at a time, one batch ahead, and deals them out by shuffles.
__device__ inline Sums walk(const Clicks& clicks, int64 start, int64 end, const Share& direction,
                            float scale, int stage, int steps) {
  Sums sums = {};
  uint32 next_column = 0, next_code = 0;
  const auto read_batch = [&](int64 first) {
    const int64 at = first + lane_number();
    next_column = at < end ? clicks.columns[at] : 0;
    next_code = at < end ? clicks.codes[at] : 0;  // code 0 has no weight
  };
  read_batch(start);
  for (int64 first = start; first < end; first += WARP) {
    const uint32 own_column = next_column;
    const float own_weight = clicks.confidences[next_code];
    const float own_target = stage == 0 ? scale * clicks.other_scales[own_column] : 0;
    read_batch(first + WARP);
    const int count = min(end - first, (int64)WARP);
#pragma unroll 1
    for (int done = 0; done < count; done += GROUPS * IN_FLIGHT) {
      const int source = done + lane_number() / LANES;
      Share others[IN_FLIGHT];
      float weights[IN_FLIGHT];
#pragma unroll
      for (int c = 0; c < IN_FLIGHT; c++) {
        const uint32 column = __shfl_sync(ALL_LANES, own_column, source + c * GROUPS);
        weights[c] = __shfl_sync(ALL_LANES, own_weight, source + c * GROUPS);
        others[c] = load(clicks.others, column, weights[c] != 0);
      }
#pragma unroll
      for (int c = 0; c < IN_FLIGHT; c++) {
        const float score = dot(direction, others[c]);
        const float target = __shfl_sync(ALL_LANES, own_target, source + c * GROUPS);
        const float pull = weights[c] * (stage == 0 ? target - score : score);
        FOR_EACH_FLOAT(i) sums.products.at[i] += pull * others[c].at[i];
        sums.curvature += pull * score;
      }
    }
  }
  if (stage == steps) return {{}, sum_over_groups<LANES>(sums.curvature)};
  FOR_EACH_FLOAT(i) sums.products.at[i] = sum_over_groups<LANES>(sums.products.at[i]);
  return {sums.products, 0};
}

struct Row {
  Share x, residual, direction;
  float norm, penalty, mass;
};

// What a stage above 0 does to a row before its pass, given the sums of the pass before.
__device__ inline void advance(Row& row, const Sums& sums, const float4* gram,
                               const float4* typical, int stage, int steps) {
  Share diagonal = load(gram, 0);
  FOR_EACH_FLOAT(i) diagonal.at[i] += row.penalty;
  if (stage == 1) {
    FOR_EACH_FLOAT(i) row.residual.at[i] = sums.products.at[i] - diagonal.at[i] * row.x.at[i];
  } else {
    Share image = sums.products;  // of the direction, under the row's whole matrix
    FOR_EACH_FLOAT(i) image.at[i] += diagonal.at[i] * row.direction.at[i];
    const float curvature = dot(row.direction, image) + sums.curvature;
    const float step = curvature > TINY ? row.norm / curvature : 0;
    FOR_EACH_FLOAT(i) {
      row.x.at[i] += step * row.direction.at[i];
      row.residual.at[i] -= step * image.at[i];
    }
  }
  if (stage > steps) return;
  Share scaled = load(typical, 0);
  FOR_EACH_FLOAT(i) {
    scaled.at[i] = __fdividef(row.residual.at[i], diagonal.at[i] + row.mass * scaled.at[i]);
  }
  const float norm = dot(row.residual, scaled);
  const float keep = stage > 1 && row.norm > TINY ? norm / row.norm : 0;
  FOR_EACH_FLOAT(i) row.direction.at[i] = scaled.at[i] + keep * row.direction.at[i];
  row.norm = norm;
}

// A warp for each of `rows`: the stages from `first_stage` up to `last_stage`. `places` are the
// rows' in the workspace, or null if all stages run at once. Unless `walks`, the sums are left at 0.
extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS) run_stages(
    const int64* offsets, const uint32* columns, const unsigned char* codes, float4* vectors,
    const float* scales, const float* penalties, const float* masses, const float4* others,
    const float* other_scales, const float4* gram, const float4* typical, const float* confidences,
    float4* products, float* curvatures, float4* residuals, float4* directions, float* norms,
    const uint32* rows, const uint32* places, int64 count, int first_stage, int last_stage,
    int steps, bool walks) {
  const Clicks clicks = {columns, codes, confidences, other_scales, others};
  for (int64 task = warp_number(); task < count; task += warp_count()) {
    const uint32 number = rows[task], place = places ? places[task] : 0;
    const int64 start = offsets[number], end = offsets[number + 1ll];
    Row row = {load(vectors, number), {}, {}, 0, penalties[number], masses[number]};
    Sums sums = {};
    if (first_stage == 0) {
      row.direction = row.x;
    } else {
      row.residual = load(residuals, place);
      row.direction = load(directions, place);
      row.norm = norms[place];
      sums = {load(products, place), curvatures[place]};
    }
#pragma unroll 1
    for (int stage = first_stage; stage < last_stage; stage++) {
      if (stage > 0) advance(row, sums, gram, typical, stage, steps);
      sums = {};
      if (walks && stage <= steps) {
        sums = walk(clicks, start, end, row.direction, scales[number], stage, steps);
      }
    }
    __syncwarp();  // every group has read what the first one now overwrites
    store(vectors, number, row.x);
    if (places) {
      store(products, place, sums.products);
      store(residuals, place, row.residual);
      store(directions, place, row.direction);
      if (lane_number() == 0) curvatures[place] = sums.curvature, norms[place] = row.norm;
    }
  }
}

// A warp for each of `chunks`: a long row's index in `rows` (x), and the chunk's number (y).
// The row rows[n] is cut evenly into the chunks from first_chunks[n] up to first_chunks[n + 1].
// `partials` gets a chunk's products, or in stage `steps` its curvature alone.
extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS) walk_chunks(
    const int64* offsets, const uint32* columns, const unsigned char* codes, const float* scales,
    const float4* others, const float* other_scales, const float* confidences,
    const float4* directions, const uint32* rows, const uint32* places, const int64* first_chunks,
    const uint2* chunks, int64 count, int stage, int steps, float* partials) {
  const Clicks clicks = {columns, codes, confidences, other_scales, others};
  for (int64 task = warp_number(); task < count; task += warp_count()) {
    const int64 owner = chunks[task].x, chunk = chunks[task].y, number = rows[owner];
    const int64 piece = chunk - first_chunks[owner];
    const int64 pieces = first_chunks[owner + 1] - first_chunks[owner];
    const int64 first = offsets[number], length = offsets[number + 1] - first;
    const int64 start = first + length * piece / pieces, end = first + length * (piece + 1) / pieces;
    const Share direction = load(directions, places[owner]);
    const Sums sums = walk(clicks, start, end, direction, scales[number], stage, steps);
    if (stage != steps) store((float4*)partials, chunk, sums.products);
    else if (lane_number() == 0) partials[chunk] = sums.curvature;
  }
}

// A thread for each of the `width` totals of each long row: its chunks' partial sums, in order.
extern "C" __global__ void add_chunks(const float* partials, const int64* first_chunks,
                                      const uint32* places, int64 count, int64 width,
                                      float* totals) {
  for (int64 at = thread_number(); at < count * width; at += thread_count()) {
    const int64 owner = at / width, column = at % width, end = first_chunks[owner + 1];
    double sum = 0;
#pragma unroll 8
    for (int64 chunk = first_chunks[owner]; chunk < end; chunk++) {
      sum += partials[chunk * width + column];
    }
    totals[places[owner] * width + column] = sum;
  }
}

// A warp for each row: the sum of confidence * the other row's weight.
extern "C" __global__ void sum_rows(const int64* offsets, const uint32* columns,
                                    const unsigned char* codes, int64 rows,
                                    const float* confidences, const float* weights, double* sums) {
  for (int64 row = warp_number(); row < rows; row += warp_count()) {
    const int64 end = offsets[row + 1];
    double sum = 0;
#pragma unroll 8
    for (int64 at = offsets[row] + lane_number(); at < end; at += WARP) {
      sum += confidences[codes[at]] * weights[columns[at]];
    }
    sum = lane_sum(sum);
    if (lane_number() == 0) sums[row] = sum;
  }
}

// The copy by item is one sort of keys that hold (item, user, code), from the high bits down.
constexpr int CODE_BITS = 8;

// A warp for each user. Clicks of code 0 go to an item past the last, and so are left out.
extern "C" __global__ void make_keys(const int64* offsets, const uint32* columns,
                                     const unsigned char* codes, int64 users, int64 items,
                                     int user_bits, uint64* keys) {
  for (int64 user = warp_number(); user < users; user += warp_count()) {
    for (int64 at = offsets[user] + lane_number(); at < offsets[user + 1]; at += WARP) {
      const uint64 item = codes[at] ? columns[at] : items;
      keys[at] = (item << user_bits | user) << CODE_BITS | codes[at];
    }
  }
}

// A thread for each item, and one for the end.
extern "C" __global__ void find_offsets(const uint64* keys, int64 clicks, int64 items,
                                        int user_bits, int64* offsets) {
  for (int64 item = thread_number(); item <= items; item += thread_count()) {
    offsets[item] = lower_bound(keys, clicks, (uint64)item << (user_bits + CODE_BITS));
  }
}

// A thread for each click.
extern "C" __global__ void unpack_keys(const uint64* keys, int64 clicks, int user_bits,
                                       uint32* columns, unsigned char* codes) {
  for (int64 at = thread_number(); at < clicks; at += thread_count()) {
    columns[at] = keys[at] >> CODE_BITS & ((1ull << user_bits) - 1);
    codes[at] = (unsigned char)keys[at];
  }
}
