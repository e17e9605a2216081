// Every block takes every stripe from the product's queue, and looks for company while inside.
#include "stripes.cuh"

extern "C" __global__ void audit(int* locks, int* holders, int64 stripes, int* visits,
                                 int* most_holders, int* busy_and_most_busy) {
  __shared__ StripeQueue queue;
  if (threadIdx.x == 0) queue.reset(draw(1, blockIdx.x));
  __syncthreads();
  for (int stripe = threadIdx.x; stripe < stripes; stripe += blockDim.x) queue.add(stripe);
  while (true) {
    __syncthreads();
    if (threadIdx.x == 0) queue.take_next(locks);
    __syncthreads();
    if (queue.held == NO_STRIPE) return;
    if (threadIdx.x != blockDim.x - 1) continue;
    visits[blockIdx.x * stripes + queue.held]++;
    atomicMax(most_holders, atomicAdd(holders + queue.held, 1) + 1);
    atomicMax(busy_and_most_busy + 1, atomicAdd(busy_and_most_busy, 1) + 1);
    for (int nap = 0; nap < 40; nap++) __nanosleep(100);
    atomicSub(busy_and_most_busy, 1);
    atomicSub(holders + queue.held, 1);
  }
}
