// Starting values and scores for FPSGD's factors: float32 [rows, width], with width a multiple
// of 32, and terms float32 [rows, 2]. Every output element has one writer.
#include "common.cuh"

// A warp for each row: column c gets low + span * (draw(keys[row], c) >> 40) / 2^24.
extern "C" __global__ void randomise(float* factors, const uint64* keys, int64 rows, int64 width,
                                     int64 columns, double low, double span) {
  for (int64 row = warp_number(); row < rows; row += warp_count()) {
    for (int column = lane_number(); column < columns; column += WARP) {
      factors[row * width + column] = low + span * ((draw(keys[row], column) >> 40) * 0x1p-24);
    }
  }
}

// Eight lanes for each pair: both biases plus p . q.
extern "C" __global__ void score_pairs(const float4* user_factors, const float2* user_terms,
                                       const float4* item_factors, const float2* item_terms,
                                       int64 width, const uint32* users, const uint32* items,
                                       int64 pairs, float* scores) {
  constexpr int LANES = 8, GROUPS = WARP / LANES;
  const int quads = width / 4;
  for (int64 first = warp_number() * GROUPS; first < pairs; first += warp_count() * GROUPS) {
    const int64 pair = min(first + lane_number() / LANES, pairs - 1);
    const int64 user = users[pair], item = items[pair];
    float dot = 0.f;
    for (int quad = lane_number() % LANES; quad < quads; quad += LANES) {
      const float4 p = user_factors[user * quads + quad], q = item_factors[item * quads + quad];
      dot += p.x * q.x + p.y * q.y + p.z * q.z + p.w * q.w;
    }
    dot = lane_sum<LANES>(dot);
    if (lane_number() == (pair - first) * LANES) {
      scores[pair] = user_terms[user].x + item_terms[item].x + dot;
    }
  }
}
