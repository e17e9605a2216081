// The losses that compile into the SGD kernel: twins of those in gpucf/fpsgd/cpu/slopes.py.
#pragma once

struct Fit {
  float slope;  // minus the loss's derivative by the score
  float loss;
};

constexpr float SLOPE_LIMIT = 8.f;
constexpr float KL_FLOOR = 1e-3f, KL_TAIL = 32.f;

__device__ inline float limited(float slope) {
  return fmaxf(fminf(slope, SLOPE_LIMIT), -SLOPE_LIMIT);
}

// Unlike fmaxf, this keeps a NaN, which must reach the summed loss.
__device__ inline float positive_part(float value) { return value < 0.f ? 0.f : value; }

__device__ inline Fit squared(float score, float value) {
  const float error = value - score;
  return {limited(error), 0.5f * error * error};
}

__device__ inline Fit absolute(float score, float value) {
  const float error = value - score;
  return {copysignf(1.f, error), fabsf(error)};
}

__device__ inline Fit kl(float score, float value) {
  const float ratio = __fdividef(value, fmaxf(score, KL_FLOOR));
  const float slope = fminf(ratio - 1.f, SLOPE_LIMIT * fminf(fmaxf(value, 1.f), KL_TAIL));
  return {slope, value * __logf(fmaxf(ratio, 1e-30f)) - value + score};
}

__device__ inline Fit logistic(float score, float value) {
  const float margin = value * score;
  const float odds = __expf(-fabsf(margin));
  const float miss = __fdividef(margin > 0.f ? odds : 1.f, 1.f + odds);
  return {value * miss, __logf(1.f + odds) + positive_part(-margin)};
}

__device__ inline Fit hinge(float score, float value) {
  const float gap = positive_part(1.f - value * score);
  return {gap > 0.f ? value : 0.f, gap};
}

__device__ inline Fit squared_hinge(float score, float value) {
  const float gap = positive_part(1.f - value * score);
  return {limited(value * gap), 0.5f * gap * gap};
}

// The ranking loss of a clicked item, whose score comes first, against three drawn ones.
// `chance`, in [0, 1), picks the `rival` among those, from 1 to 3.
__device__ inline Fit softmax(const float (&scores)[4], float chance, int& rival) {
  const float top = fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3]));
  const float one = __expf(scores[1] - top), two = one + __expf(scores[2] - top);
  const float against = two + __expf(scores[3] - top), total = against + __expf(scores[0] - top);
  rival = 1 + (chance * against > one) + (chance * against > two);
  return {__fdividef(against, total), __logf(total) + top - scores[0]};
}
