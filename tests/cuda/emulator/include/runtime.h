// What a kernel's translation unit needs of the scheduler in runtime.cpp.
#pragma once

struct dim3 {
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

typedef unsigned long long Word;

enum Collective { SHUFFLE, BALLOT, MATCH };

// Waits for the lanes of `mask`, and returns this lane's share of what they brought.
Word meet_warp(Collective kind, unsigned mask, Word value, int source_lane);

// Waits for the block, and returns how many of its threads brought a true `vote`.
int meet_block(bool vote, int line);

// Lets other threads run while this one waits on memory.
void pause();

void* dynamic_shared();

[[noreturn]] void fault(const char* message);

struct Launch {
  void (*run_thread)(void** arguments);
  void** arguments;
  char* (*static_shared_anchor)();
  dim3 grid, block;
  unsigned dynamic_shared_bytes, resident_blocks, seed, burst;
};

}  // namespace emulator
