// Draws the ranking loss's three negatives for each click, from the click's own item tile.
//
// A warp takes a matrix block, and a lane a click. An entry is four 16-bit slots: the clicked
// item's, which is kept, and the negatives', which are written. Nothing races.
#include "common.cuh"

// `bounds` holds running totals of the tile's weights, from before its first slot.
__device__ inline unsigned short draw_slot(const int64* bounds, int size, uint64 word) {
  const int64 ticket = bounds[0] + (int64)__umul64hi(word, bounds[size] - bounds[0]);
  int low = 0, high = size - 1;
  while (low < high) {
    const int middle = (low + high) / 2;
    if (bounds[middle + 1] <= ticket) low = middle + 1;
    else high = middle;
  }
  return low;
}

extern "C" __global__ void draw_negatives(const int64* tile_starts, const int64* weight_bounds,
                                          const int64* block_runs, const int64* run_starts,
                                          int64 blocks, int64 stripes, uint64 key, uint2* entries) {
  for (int64 block = warp_number(); block < blocks; block += warp_count()) {
    const int64 tile = block / stripes, end = run_starts[block_runs[block + 1]];
    const int64* bounds = weight_bounds + tile_starts[tile];
    const int size = tile_starts[tile + 1] - tile_starts[tile];
    for (int64 at = run_starts[block_runs[block]] + lane_number(); at < end; at += WARP) {
      const auto negative = [&](int m) -> uint32 {
        return draw_slot(bounds, size, draw(key, 3 * at + m));
      };
      entries[at] =
          make_uint2((entries[at].x & 0xffff) | negative(1) << 16, negative(2) | negative(3) << 16);
    }
  }
}
