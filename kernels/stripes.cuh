// Hands a CUDA block its user stripes, one at a time and in random order, under try-locks.
//
// A block holds no lock while it looks for one, and whoever holds one is running. So nothing
// deadlocks, however few blocks are resident.
#pragma once
#include "common.cuh"

constexpr int MAX_STRIPES = 512;
constexpr int NO_STRIPE = -1;

// Lives in shared memory.
struct StripeQueue {
  uint64 key;
  int waiting, held;
  unsigned short stripes[MAX_STRIPES];

  // One thread, with a barrier before any `add`.
  __device__ void reset(uint64 new_key) {
    key = new_key;
    waiting = 0;
    held = NO_STRIPE;
  }

  // Any thread.
  __device__ void add(int stripe) { stripes[atomicAdd(&waiting, 1)] = stripe; }

  // One thread, between two barriers. The fences then order the whole block's accesses to the
  // stripe against those of the previous holder and the next.
  __device__ void take_next(int* locks) {
    if (held != NO_STRIPE) {
      __threadfence();
      atomicExch(locks + held, 0);
      held = NO_STRIPE;
    }
    if (waiting == 0) return;
    key = draw(key, 1);
    const int first = below(key, waiting);
    int place = first;
    while (atomicCAS(locks + stripes[place], 0, 1) != 0) {
      if (++place == waiting) place = 0;
      if (place == first) __nanosleep(200);
    }
    __threadfence();
    held = stripes[place];
    stripes[place] = stripes[--waiting];
  }
};
