// The part of CUDA's half-precision header that the sources use.
#pragma once

typedef _Float16 __half;

struct alignas(4) __half2 {
  typedef __half Element;
  __half x, y;
};

inline float __half2float(__half value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
inline __half2 __floats2half2_rn(float x, float y) { return {__half(x), __half(y)}; }
