// CUDA's keywords, vector types and intrinsics for g++. It includes no standard header, as under
// NVRTC, which also keeps a build to a fraction of a second.
#pragma once
#include "runtime.h"

// build.py finds the kernels by these marks in the preprocessed text, and removes them.
#define __global__ @kernel
#define __launch_bounds__(threads, ...) @bounds threads @
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __shared__ thread_local
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef decltype(sizeof 0) size_t;
constexpr int warpSize = 32;

#define VECTORS(name, T) \
  struct alignas(2 * sizeof(T)) name##2 { typedef T Element; T x, y; }; \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { typedef T Element; T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(double, double)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(short, short)
VECTORS(ushort, unsigned short)
VECTORS(uchar, unsigned char)
VECTORS(longlong, long long)
VECTORS(ulonglong, unsigned long long)
#undef VECTORS

namespace emulator {
template <class To, class From> To bits_as(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof from < sizeof to ? sizeof from : sizeof to);
  return to;
}
inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }
template <class T> T shuffle(unsigned mask, T value, int source) {
  return bits_as<T>(meet_warp(SHUFFLE, mask, bits_as<Word>(value), source));
}
template <class T, class Combine> T reduce(unsigned mask, T value, Combine combine) {
  T total = shuffle(mask, value, __builtin_ctz(mask));
  for (unsigned rest = mask & (mask - 1); rest; rest &= rest - 1) {
    total = combine(total, shuffle(mask, value, __builtin_ctz(rest)));
  }
  return total;
}
// Conversions to integers saturate on the GPU, and turn NaN into 0.
template <class T> T saturate(double value, double least, double most) {
  return value != value ? 0 : T(value < least ? least : value > most ? most : value);
}
template <class T> struct Same { typedef T Type; };
}  // namespace emulator

// Barriers and warp collectives.
inline void __syncthreads(int line = __builtin_LINE()) { emulator::meet_block(false, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) { return emulator::meet_block(vote, line); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return emulator::meet_block(vote, line) > 0; }
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) { return emulator::meet_block(!vote, line) == 0; }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::meet_warp(emulator::BALLOT, mask, vote != 0, 0); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  return emulator::meet_warp(emulator::MATCH, mask, emulator::bits_as<emulator::Word>(value), 0);
}
template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = emulator::lane(), source = lane ^ flip;
  return emulator::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width + distance < width ? lane + distance : lane);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width >= distance ? lane - distance : lane);
}
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __nanosleep(unsigned) { emulator::pause(); }
[[noreturn]] inline void __trap() { emulator::fault("the kernel trapped"); }

// Loads and stores with cache hints.
template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcg(const T* from) { return *from; }
template <class T> T __ldcs(const T* from) { return *from; }
template <class T> void __stcg(T* to, typename emulator::Same<T>::Type value) { *to = value; }
template <class T> void __stcs(T* to, typename emulator::Same<T>::Type value) { *to = value; }

// Atomics. Only one thread runs at a time, so plain code is atomic.
#define ATOMIC(name, updated) \
  template <class T> T name(T* at, typename emulator::Same<T>::Type value) { \
    const T old = *at; \
    *at = updated; \
    return old; \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicExch, value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
#undef ATOMIC
template <class T>
T atomicCAS(T* at, typename emulator::Same<T>::Type expected, typename emulator::Same<T>::Type value) {
  const T old = *at;
  if (old == expected) *at = value;
  else emulator::pause();
  return old;
}

// Arithmetic.
#define UNARY(name) \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
namespace emulator::maths {
UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p) UNARY(tanh)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint)
BINARY(fmin) BINARY(fmax) BINARY(pow) BINARY(copysign)
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> T abs(T x) { return x < 0 ? -x : x; }
template <class A, class B> auto min(A a, B b) { decltype(a + b) x = a, y = b; return y < x || x != x ? y : x; }
template <class A, class B> auto max(A a, B b) { decltype(a + b) x = a, y = b; return y > x || x != x ? y : x; }
}  // namespace emulator::maths
using namespace emulator::maths;
#undef UNARY
#undef BINARY

template <class T> T __reduce_add_sync(unsigned mask, T value) { return emulator::reduce(mask, value, [](T a, T b) { return a + b; }); }
template <class T> T __reduce_min_sync(unsigned mask, T value) { return emulator::reduce(mask, value, min<T, T>); }
template <class T> T __reduce_max_sync(unsigned mask, T value) { return emulator::reduce(mask, value, max<T, T>); }

// Bits and conversions.
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return (unsigned __int128)x * y >> 64; }
inline int __float_as_int(float x) { return emulator::bits_as<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bits_as<unsigned>(x); }
inline float __int_as_float(int x) { return emulator::bits_as<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::bits_as<double>(x); }
inline float __int2float_rn(int x) { return x; }
inline int __float2int_rn(float x) { return emulator::saturate<int>(rintf(x), -0x1p31, 0x1p31 - 1); }
inline long long __float2ll_rn(float x) { return emulator::saturate<long long>(rintf(x), -0x1p63, 0x1p63 - 1024); }
inline long long __double2ll_rn(double x) { return emulator::saturate<long long>(rint(x), -0x1p63, 0x1p63 - 1024); }
