// Exact top-N for a batch of users, in three launches over one float32 [users, items] table.
// No kernel races: each entry has one writer.
#include "common.cuh"

constexpr int SIDE = 16;             // a block of score_items is SIDE x SIDE threads
constexpr int OWN = 8;               // a thread owns OWN users by OWN items
constexpr int TILE = SIDE * OWN;     // so a block owns TILE users by TILE items
constexpr int DEPTH = 16;            // columns in shared memory at a time

__device__ inline float nothing() { return __uint_as_float(0xff800000u); }

// Copies rows [first, first + TILE) of a [rows, width] matrix, DEPTH columns of them, transposed.
__device__ inline void stage(float (*tile)[TILE + 1], const float* matrix, int64 rows, int width,
                             int64 first, int first_column) {
  for (int at = threadIdx.x; at < TILE * DEPTH; at += SIDE * SIDE) {
    const int64 row = first + at / DEPTH;
    const int column = first_column + at % DEPTH;
    tile[at % DEPTH][at / DEPTH] = row < rows && column < width ? matrix[row * width + column] : 0;
  }
}

// scores[u, i] = biases[i] + users[u] . items[i], or -inf unless allowed[i].
// The sum runs column by column, as on the CPU, which cuBLAS would not promise.
extern "C" __global__ void __launch_bounds__(SIDE * SIDE)
    score_items(const float* users, int64 user_count, const float* items, int64 item_count,
                int width, const float* biases, const unsigned char* allowed, float* scores) {
  __shared__ float user_tile[DEPTH][TILE + 1], item_tile[DEPTH][TILE + 1];
  const int64 item_tiles = (item_count + TILE - 1) / TILE;
  const int64 first_user = blockIdx.x / item_tiles * TILE;
  const int64 first_item = blockIdx.x % item_tiles * TILE;
  const int down = threadIdx.x / SIDE, across = threadIdx.x % SIDE;

  float sums[OWN][OWN];
#pragma unroll
  for (int i = 0; i < OWN; i++) {
    const int64 item = first_item + across + i * SIDE;
    const float bias = item < item_count && allowed[item] ? biases[item] : nothing();
#pragma unroll
    for (int u = 0; u < OWN; u++) sums[u][i] = bias;
  }
  for (int first_column = 0; first_column < width; first_column += DEPTH) {
    stage(user_tile, users, user_count, width, first_user, first_column);
    stage(item_tile, items, item_count, width, first_item, first_column);
    __syncthreads();
    const int depth = min(DEPTH, width - first_column);
    for (int column = 0; column < depth; column++) {
#pragma unroll
      for (int u = 0; u < OWN; u++) {
        const float factor = user_tile[column][down + u * SIDE];
#pragma unroll
        for (int i = 0; i < OWN; i++) {
          sums[u][i] = fmaf(item_tile[column][across + i * SIDE], factor, sums[u][i]);
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int u = 0; u < OWN; u++) {
#pragma unroll
    for (int i = 0; i < OWN; i++) {
      const int64 user = first_user + down + u * SIDE, item = first_item + across + i * SIDE;
      if (user < user_count && item < item_count) scores[user * item_count + item] = sums[u][i];
    }
  }
}

// Sets the score of each user's skipped items to -inf. A warp owns a user.
extern "C" __global__ void skip_items(const int64* offsets, const uint32* skipped, int64 user_count,
                                      int64 item_count, float* scores) {
  for (int64 user = warp_number(); user < user_count; user += warp_count()) {
    for (int64 entry = offsets[user] + lane_number(); entry < offsets[user + 1]; entry += WARP) {
      scores[user * item_count + skipped[entry]] = nothing();
    }
  }
}

__device__ inline bool is_worse(float score, int row, float other_score, int other_row) {
  return score < other_score || (score == other_score && row > other_row);
}

// Puts an item in place of the root of a heap, which is the worst of `size`.
__device__ inline void sink(int* rows, float* scores, int64 size, int row, float score) {
  int64 at = 0;
  for (int64 child = 1; child < size; child = 2 * at + 1) {
    child += child + 1 < size &&
             is_worse(scores[child + 1], rows[child + 1], scores[child], rows[child]);
    if (!is_worse(scores[child], rows[child], score, row)) break;
    rows[at] = rows[child];
    scores[at] = scores[child];
    at = child;
  }
  rows[at] = row;
  scores[at] = score;
}

// Writes each user's `count` best to int32 and float32 [users, count], filled up with -1 and -inf.
// A warp owns a user: all lanes test scores against the worst kept, and lane 0 keeps the heap.
extern "C" __global__ void select_items(const float* scores, int64 user_count, int64 item_count,
                                        int64 count, int* top_rows, float* top_scores) {
  constexpr int AHEAD = 4;  // loads in flight for each lane
  const bool keeps_heap = lane_number() == 0;
  for (int64 user = warp_number(); user < user_count; user += warp_count()) {
    int* rows = top_rows + user * count;
    float* kept = top_scores + user * count;
    for (int64 place = 0; keeps_heap && place < count; place++) {
      rows[place] = -1;
      kept[place] = nothing();
    }
    float worst = nothing();
    for (int64 first = 0; first < item_count; first += AHEAD * WARP) {
      float loaded[AHEAD];
#pragma unroll
      for (int step = 0; step < AHEAD; step++) {
        const int64 item = first + step * WARP + lane_number();
        loaded[step] = item < item_count ? scores[user * item_count + item] : nothing();
      }
#pragma unroll
      for (int step = 0; step < AHEAD; step++) {
        // Rows ascend, so a tie loses.
        uint32 hopeful = __ballot_sync(ALL_LANES, loaded[step] > worst);
        while (hopeful) {
          const int lane = __ffs(hopeful) - 1;
          const float score = __shfl_sync(ALL_LANES, loaded[step], lane);
          if (keeps_heap) {
            sink(rows, kept, count, (int)(first + step * WARP + lane), score);
            worst = kept[0];
          }
          worst = __shfl_sync(ALL_LANES, worst, 0);
          hopeful &= (hopeful - 1) & __ballot_sync(ALL_LANES, loaded[step] > worst);
        }
      }
    }
    for (int64 size = count - 1; keeps_heap && size > 0; size--) {
      const int row = rows[size];
      const float score = kept[size];
      rows[size] = rows[0];
      kept[size] = kept[0];
      sink(rows, kept, size, row, score);
    }
  }
}
