// Exact top-N for a batch of users, selected while it is scored:
//
//     score[u, i] = biases[i] + users[u] . items[i]        if allowed[i], and u does not skip i
//
// The sum takes one fused multiply-add for each column in turn, as on the CPU, which cuBLAS would
// not promise. Ties go to the lowest row. The items are cut into splits, so that few users still
// fill the card: `search_split` finds each user's best of a split, and `merge_splits` the best of
// those. Nothing races: each entry in global memory has one writer.
#include "common.cuh"

constexpr int USERS = 64, ITEMS = 128;  // rows in a panel of each side
constexpr int OWN = 8;                  // a thread scores OWN users by OWN items
constexpr int THREADS = USERS * ITEMS / (OWN * OWN);
constexpr int DEPTH = 16;  // columns in shared memory at a time
constexpr int WORDS = ITEMS / 32;

__device__ inline float nothing() { return __uint_as_float(0xff800000u); }

// From float32 [rows, width] to `panels` [panel count, padded_width, panel_rows], of `size`
// numbers, padded with `zero`. A thread owns a number.
extern "C" __global__ void make_panels(const float* matrix, int64 rows, int width, int panel_rows,
                                       int padded_width, float zero, int64 size, float* panels) {
  for (int64 at = thread_number(); at < size; at += thread_count()) {
    const int64 line = at / panel_rows, row = line / padded_width * panel_rows + at % panel_rows;
    const int column = line % padded_width;
    panels[at] = row < rows && column < width ? matrix[row * width + column] : zero;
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

__device__ inline void clear(int* rows, float* scores, int64 size) {
  for (int64 place = 0; place < size; place++) {
    rows[place] = -1;
    scores[place] = nothing();
  }
}

// The whole block copies DEPTH columns of a panel to shared memory.
template <int Rows>
__device__ inline void stage(float4 (*staged)[Rows / 4], const float4* __restrict__ columns) {
#pragma unroll
  for (int turn = 0; turn < DEPTH * Rows / 4 / THREADS; turn++) {
    const int at = turn * THREADS + threadIdx.x;
    staged[at / (Rows / 4)][at % (Rows / 4)] = columns[at];
  }
}

// A thread's items are two runs of four, so that a warp reads them without bank conflicts.
__device__ inline int own_item(int i) { return i / 4 * (ITEMS / 2) + threadIdx.x % 16 * 4 + i % 4; }

// `users` and `items` are panels of `width` columns, a multiple of DEPTH. User u skips the
// ascending skipped[offsets[u] : offsets[u + 1]]. Writes heaps, the worst first, to int32
// `heap_rows` and float32 `heap_scores`, both [users, splits, count].
//
// A block owns a panel of users and one split, and takes its panels of items in turn. All threads
// score, and flag in shared memory what beats a user's worst so far, which soon is little.
// Then thread u, which owns the heap of the panel's user u, takes in what is flagged.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
    search_split(const float4* users, int64 user_count, const float4* items, int64 item_count,
                 int width, const float* biases, const unsigned char* allowed, const int64* offsets,
                 const uint32* skipped, int splits, int64 count, int* heap_rows,
                 float* heap_scores) {
  __shared__ float4 user_columns[DEPTH][USERS / 4], item_columns[DEPTH][ITEMS / 4];
  __shared__ float flagged_scores[USERS][ITEMS + 1], worst[USERS];
  __shared__ uint32 flags[WORDS][USERS];
  const int split = blockIdx.x % splits, user_panel = blockIdx.x / splits;
  const int64 panels = (item_count + ITEMS - 1) / ITEMS;
  const int first_panel = panels * split / splits, end_panel = panels * (split + 1) / splits;
  const int present = min((int64)USERS, user_count - (int64)user_panel * USERS);
  const int down = threadIdx.x / 16, across = threadIdx.x % 16;
  const bool keeps_heap = threadIdx.x < present;
  const int64 user = (int64)user_panel * USERS + threadIdx.x;
  const int64 heap = (user * splits + split) * count;

  int64 next_skipped = 0;
  if (keeps_heap) {
    clear(heap_rows + heap, heap_scores + heap, count);
    const int64 start = offsets[user], length = offsets[user + 1] - start;
    next_skipped = start + lower_bound(skipped + start, length, (uint64)first_panel * ITEMS);
  }
  if (threadIdx.x < USERS) {
    worst[threadIdx.x] = keeps_heap ? nothing() : -nothing();
    for (int word = 0; word < WORDS; word++) flags[word][threadIdx.x] = 0;
  }

  for (int panel = first_panel; panel < end_panel; panel++) {
    float sums[OWN][OWN];
#pragma unroll
    for (int i = 0; i < OWN; i++) {
      const int64 item = (int64)panel * ITEMS + own_item(i);
      const float bias = item < item_count && allowed[item] ? biases[item] : nothing();
#pragma unroll
      for (int u = 0; u < OWN; u++) sums[u][i] = bias;
    }
    for (int first = 0; first < width; first += DEPTH) {
      __syncthreads();
      stage<USERS>(user_columns, users + ((int64)user_panel * width + first) * (USERS / 4));
      stage<ITEMS>(item_columns, items + ((int64)panel * width + first) * (ITEMS / 4));
      __syncthreads();
      if (down * OWN >= present) continue;
#pragma unroll 4
      for (int column = 0; column < DEPTH; column++) {
        const float4 a = user_columns[column][2 * down], b = user_columns[column][2 * down + 1];
        const float4 c = item_columns[column][across], d = item_columns[column][across + 16];
        const float p[OWN] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
        const float q[OWN] = {c.x, c.y, c.z, c.w, d.x, d.y, d.z, d.w};
#pragma unroll
        for (int u = 0; u < OWN; u++) {
#pragma unroll
          for (int i = 0; i < OWN; i++) sums[u][i] = fmaf(q[i], p[u], sums[u][i]);
        }
      }
    }
#pragma unroll
    for (int u = 0; u < OWN; u++) {
      const int owner = down * OWN + u;
      const float bar = worst[owner];
#pragma unroll
      for (int i = 0; i < OWN; i++) {
        if (sums[u][i] > bar) {  // rows ascend, so a tie loses
          flagged_scores[owner][own_item(i)] = sums[u][i];
          atomicOr(&flags[own_item(i) / 32][owner], 1u << own_item(i) % 32);
        }
      }
    }
    __syncthreads();
    if (!keeps_heap) continue;

    const int64 end_skipped = offsets[user + 1];
    float bar = worst[threadIdx.x];
#pragma unroll 1
    for (int word = 0; word < WORDS; word++) {
      const uint32 first_row = (uint32)panel * ITEMS + 32 * word;
      uint32 hopeful = flags[word][threadIdx.x];
      flags[word][threadIdx.x] = 0;
      for (; next_skipped < end_skipped && skipped[next_skipped] < first_row + 32; next_skipped++) {
        hopeful &= ~(1u << skipped[next_skipped] % 32);
      }
      for (; hopeful; hopeful &= hopeful - 1) {
        const int bit = __ffs(hopeful) - 1;
        const float score = flagged_scores[threadIdx.x][32 * word + bit];
        if (score > bar) {
          sink(heap_rows + heap, heap_scores + heap, count, first_row + bit, score);
          bar = heap_scores[heap];
        }
      }
    }
    worst[threadIdx.x] = bar;
  }
}

// Writes the `count` best of each user's `candidates` heap entries to int32 and float32
// [users, count]: the best first, filled up with -1 and -inf.
// A warp owns a user: all lanes test entries against the worst kept, and lane 0 keeps the heap.
extern "C" __global__ void merge_splits(const int* heap_rows, const float* heap_scores,
                                        int64 user_count, int64 candidates, int64 count,
                                        int* top_rows, float* top_scores) {
  const bool keeps_heap = lane_number() == 0;
  for (int64 user = warp_number(); user < user_count; user += warp_count()) {
    int* rows = top_rows + user * count;
    float* kept = top_scores + user * count;
    if (keeps_heap) clear(rows, kept, count);
    float worst = nothing();
    for (int64 first = 0; first < candidates; first += WARP) {
      const int64 at = user * candidates + min(first + lane_number(), candidates - 1);
      const int own_row = heap_rows[at];
      const float own_score = heap_scores[at];
      const bool is_hopeful = first + lane_number() < candidates && own_score >= worst;
      for (uint32 lanes = __ballot_sync(ALL_LANES, is_hopeful); lanes; lanes &= lanes - 1) {
        const int row = __shfl_sync(ALL_LANES, own_row, __ffs(lanes) - 1);
        const float score = __shfl_sync(ALL_LANES, own_score, __ffs(lanes) - 1);
        if (keeps_heap && is_worse(kept[0], rows[0], score, row)) {
          sink(rows, kept, count, row, score);
          worst = kept[0];
        }
      }
      worst = __shfl_sync(ALL_LANES, worst, 0);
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
