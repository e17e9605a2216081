// Cuts a row-major matrix into FPSGD's blocks, round a sort of one 64-bit key for each rating:
//
//     (item tile, the user's rank, the rating's turn in the user's row), from the high bits down
//
// A stripe is a range of ranks, so sorted keys fall into blocks (tile-major), and within a block
// into runs of one user each. Every output element has one writer; nothing races.
#include "common.cuh"

// Filled by `_key_format` in blocking.py.
struct KeyFormat {
  uint64 seed;
  int rank_bits, turn_bits;

  __device__ uint64 pack(uint64 tile, uint64 rank, uint64 turn) const {
    return (tile << rank_bits | rank) << turn_bits | turn;
  }
  __device__ uint64 rank(uint64 key) const { return key >> turn_bits & ((1ull << rank_bits) - 1); }
  __device__ uint64 turn(uint64 key) const { return key & ((1ull << turn_bits) - 1); }

  // A row starts at a random rating, or on dense data all groups would meet at each item.
  __device__ int64 entry_at(int64 turn, int64 rank, int64 length) const {
    const int64 entry = turn + below(draw(seed, rank), length);
    return entry < length ? entry : entry - length;
  }
  __device__ bool begins_run(const uint64* keys, int64 at) const {
    return at == 0 || keys[at] >> turn_bits != keys[at - 1] >> turn_bits;
  }
};

// A warp for each user. `places` holds each column's tile (x) and its slot there (y).
// A rating that `skipped` flags, if that is given, gets a key beyond the last block.
extern "C" __global__ void make_keys(const int64* offsets, const uint32* columns,
                                     const unsigned char* skipped, const uint32* ranked_rows,
                                     int64 users, const uint2* places, KeyFormat format,
                                     uint64* keys) {
  for (int64 rank = warp_number(); rank < users; rank += warp_count()) {
    const int64 row = ranked_rows[rank], start = offsets[row], length = offsets[row + 1] - start;
    for (int64 turn = lane_number(); turn < length; turn += WARP) {
      const int64 entry = start + format.entry_at(turn, rank, length);
      const uint64 key = format.pack(places[columns[entry]].x, rank, turn);
      keys[start + turn] = skipped && skipped[entry] ? ~0ull : key;
    }
  }
}

// A thread for each block, and one for the end: where its ratings start among the sorted keys.
extern "C" __global__ void find_blocks(const uint64* keys, int64 ratings,
                                       const int64* stripe_starts, int64 stripes, int64 blocks,
                                       KeyFormat format, int64* block_starts) {
  for (int64 block = thread_number(); block <= blocks; block += thread_count()) {
    const uint64 least = format.pack(block / stripes, stripe_starts[block % stripes], 0);
    block_starts[block] = lower_bound(keys, ratings, least);
  }
}

// A warp for each block.
extern "C" __global__ void count_runs(const uint64* keys, const int64* block_starts, int64 blocks,
                                      KeyFormat format, int64* run_counts) {
  for (int64 block = warp_number(); block < blocks; block += warp_count()) {
    int64 count = 0;
    for (int64 at = block_starts[block] + lane_number(); at < block_starts[block + 1]; at += WARP) {
      count += format.begins_run(keys, at);
    }
    count = lane_sum(count);
    if (lane_number() == 0) run_counts[block] = count;
  }
}

// A warp for each block: the start and the user's position of each run, and the last run's end.
extern "C" __global__ void write_runs(const uint64* keys, const int64* block_starts,
                                      const int64* block_runs, int64 blocks,
                                      const uint32* ranked_positions, KeyFormat format,
                                      int64* run_starts, uint32* run_users) {
  for (int64 block = warp_number(); block < blocks; block += warp_count()) {
    const int64 end = block_starts[block + 1];
    int64 next_run = block_runs[block];
    for (int64 first = block_starts[block]; first < end; first += WARP) {
      const int64 at = first + lane_number();
      const bool begins = at < end && format.begins_run(keys, at);
      const uint32 beginners = __ballot_sync(ALL_LANES, begins);
      if (begins) {
        const int64 run = next_run + __popc(beginners & ((1u << lane_number()) - 1));
        run_starts[run] = at;
        run_users[run] = ranked_positions[format.rank(keys[at])];
      }
      next_run += __popc(beginners);
    }
  }
  if (thread_number() == 0) run_starts[block_runs[blocks]] = block_starts[blocks];
}

// A thread for each rating: its key gives way, in place, to its slot (low half) and its value.
extern "C" __global__ void keys_to_entries(const int64* offsets, const uint32* columns,
                                           const float* values, int64 ratings,
                                           const uint32* ranked_rows, const uint2* places,
                                           KeyFormat format, double shift, double per_scale,
                                           uint64* keys) {
  for (int64 at = thread_number(); at < ratings; at += thread_count()) {
    const int64 rank = format.rank(keys[at]), row = ranked_rows[rank], start = offsets[row];
    const int64 source =
        start + format.entry_at(format.turn(keys[at]), rank, offsets[row + 1] - start);
    const float value = (values[source] - shift) * per_scale;
    keys[at] = (uint64)__float_as_uint(value) << 32 | places[columns[source]].y;
  }
}
