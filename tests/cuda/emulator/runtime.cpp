// Schedules a launch on one host thread: a fiber for each CUDA thread, several blocks resident.
// Threads change over at barriers, warp collectives and pauses, in an order drawn from the seed.
#include "include/runtime.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int MAX_THREADS = 1024, MAX_RESIDENT = 16, POISON = 0xff;
constexpr size_t STACK_BYTES = 64 * 1024 + 320;  // the odd part spreads stacks over cache sets
constexpr size_t GUARD_BYTES = 4096;
constexpr long MAX_IDLE_PAUSES = 2000000;

#if defined(__x86_64__)
// swapcontext makes a system call, which is too slow for every lane of every shuffle.
typedef void* Context;
extern "C" void switch_context(Context* from, Context* to);
asm(R"(.pushsection .text
switch_context:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rcx
  jmp *%rcx
.popsection)");

void start_context(Context* context, char* stack, void (*entry)()) {
  void** top = (void**)(stack + STACK_BYTES);
  top[-2] = (void*)entry;
  *context = top - 8;
}
#else
typedef ucontext_t Context;
void switch_context(Context* from, Context* to) { swapcontext(from, to); }

void start_context(Context* context, char* stack, void (*entry)()) {
  getcontext(context);
  context->uc_stack.ss_sp = stack;
  context->uc_stack.ss_size = STACK_BYTES;
  makecontext(context, entry, 0);
}
#endif

struct Thread {
  Context context;
  dim3 index;
  Collective kind;
  unsigned mask;
  int source_lane;
  Word brought, result;
};

struct Warp {
  unsigned alive, ready, meeting;  // sets of lanes
  Thread lanes[32];
};

struct Block {
  dim3 index;
  int alive, at_barrier, barrier_line, votes, counted_votes;
  char *stacks, *dynamic_shared, *static_shared;
  Warp warps[MAX_THREADS / 32];
};

const Launch* launch;
Block resident[MAX_RESIDENT], *block;
Warp* warp;
int lane, warps_per_block;
Context scheduler;
Word random_state;
long idle_pauses;
char failure[512];

// __shared__ variables are the only thread-locals of a kernel's library, so its thread-local
// segment is a block's static shared memory. It is swapped when another block takes over.
struct Segment {
  char *inside, *start;
  size_t bytes;
} segment;

int find_segment(dl_phdr_info* library, size_t, void*) {
  for (int i = 0; i < library->dlpi_phnum; i++) {
    char* start = (char*)library->dlpi_tls_data;
    size_t bytes = library->dlpi_phdr[i].p_memsz;
    if (library->dlpi_phdr[i].p_type == PT_TLS && start && start <= segment.inside &&
        segment.inside < start + bytes) {
      segment.start = start;
      segment.bytes = bytes;
      return 1;
    }
  }
  return 0;
}

unsigned random_below(unsigned limit) {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return (random_state >> 32) * limit >> 32;
}

dim3 unflatten(Word number, dim3 size) {
  return {unsigned(number % size.x), unsigned(number / size.x % size.y),
          unsigned(number / size.x / size.y)};
}

#define FOR_LANES(name, set)               \
  for (unsigned rest_##name = (set), name; \
       rest_##name && (name = __builtin_ctz(rest_##name), true); rest_##name &= rest_##name - 1)

void yield() { switch_context(&warp->lanes[lane].context, &scheduler); }

void finish_meeting_if_full(const Thread& member) {
  const unsigned members = member.mask & warp->alive;
  if (members & ~warp->meeting) return;
  Thread* lanes = warp->lanes;
  unsigned ballot = 0;
  FOR_LANES (l, members) {
    if (lanes[l].mask != member.mask || lanes[l].kind != member.kind) return;
    ballot |= unsigned(lanes[l].brought != 0) << l;
  }
  FOR_LANES (l, members) {
    Thread& thread = lanes[l];
    if (member.kind == SHUFFLE) {
      const bool present = members >> thread.source_lane & 1;
      thread.result = present ? lanes[thread.source_lane].brought : ~Word(0);
    } else if (member.kind == BALLOT) {
      thread.result = ballot;
    } else {
      thread.result = 0;
      FOR_LANES (other, members)
        thread.result |= Word(lanes[other].brought == thread.brought) << other;
    }
  }
  warp->meeting &= ~members;
  warp->ready |= members;
}

void finish_barrier_if_full() {
  if (block->at_barrier == 0 || block->at_barrier < block->alive) return;
  block->counted_votes = block->votes;
  block->at_barrier = block->votes = idle_pauses = 0;
  for (int w = 0; w < warps_per_block; w++) block->warps[w].ready = block->warps[w].alive;
}

void run_thread() {
  launch->run_thread(launch->arguments);
  warp->alive &= ~(1u << lane);
  warp->ready &= ~(1u << lane);
  block->alive--;
  idle_pauses = 0;
  FOR_LANES (l, warp->meeting)
    if (warp->meeting >> l & 1) finish_meeting_if_full(warp->lanes[l]);
  finish_barrier_if_full();
  yield();
}

void start_block(Word number) {
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  block->index = unflatten(number, gridDim);
  block->alive = threads;
  block->at_barrier = block->votes = 0;
  memset(block->dynamic_shared - GUARD_BYTES, POISON,
         launch->dynamic_shared_bytes + 2 * GUARD_BYTES);
  memset(block->static_shared, POISON, segment.bytes);
  for (int t = 0; t < threads; t++) {
    Warp& owner = block->warps[t / 32];
    owner.alive = owner.ready = ~0u >> (31 - t % 32);
    owner.meeting = 0;
    owner.lanes[t % 32].index = unflatten(t, blockDim);
    start_context(&owner.lanes[t % 32].context, block->stacks + t * STACK_BYTES, run_thread);
  }
}

void check_guards() {
  const char* before = block->dynamic_shared - GUARD_BYTES;
  const char* after = block->dynamic_shared + launch->dynamic_shared_bytes;
  for (size_t i = 0; i < GUARD_BYTES; i++) {
    if (before[i] != char(POISON) || after[i] != char(POISON)) {
      strcpy(failure, "a write outside the dynamic shared memory");
    }
  }
}

// Gives each warp a few steps, so that warps drift apart. False if no thread could move.
bool advance_block() {
  bool moved = false;
  const int first_warp = random_below(warps_per_block);
  for (int w = 0; w < warps_per_block; w++) {
    warp = &block->warps[(first_warp + w) % warps_per_block];
    for (int steps = 1 + random_below(launch->burst); steps > 0 && warp->ready; steps--) {
      const unsigned ready = warp->ready, scramble = random_below(32);
      for (int l = 0; l < 32; l++) {
        lane = l ^ scramble;
        if (!(ready >> lane & 1)) continue;
        threadIdx = warp->lanes[lane].index;
        switch_context(&scheduler, &warp->lanes[lane].context);
        if (*failure) return true;
      }
      moved = true;
    }
  }
  return moved;
}

char* reserve(size_t bytes) {
  return (char*)mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                     -1, 0);
}

}  // namespace

Word meet_warp(Collective kind, unsigned mask, Word value, int source_lane) {
  if (!(mask >> lane & 1)) fault("a lane is missing from its own mask");
  Thread& thread = warp->lanes[lane];
  thread.kind = kind;
  thread.mask = mask;
  thread.brought = value;
  thread.source_lane = source_lane;
  warp->ready &= ~(1u << lane);
  warp->meeting |= 1u << lane;
  finish_meeting_if_full(thread);
  yield();
  return thread.result;
}

int meet_block(bool vote, int line) {
  if (block->at_barrier++ && block->barrier_line != line)
    fault("threads wait at different barriers");
  block->barrier_line = line;
  block->votes += vote;
  warp->ready &= ~(1u << lane);
  finish_barrier_if_full();
  yield();
  return block->counted_votes;
}

void pause() {
  if (++idle_pauses > MAX_IDLE_PAUSES)
    fault("deadlock: threads wait on memory that nobody changes");
  yield();
}

void* dynamic_shared() { return block->dynamic_shared; }

void fault(const char* message) {
  snprintf(failure, sizeof failure, "%s (block %u, thread %u)", message, blockIdx.x, threadIdx.x);
  yield();
  abort();
}

extern "C" size_t static_shared_bytes(char* (*anchor)()) {
  segment = {anchor(), nullptr, 0};
  dl_iterate_phdr(find_segment, nullptr);
  return segment.bytes;
}

// Returns what went wrong, or an empty string.
extern "C" const char* run_launch(const Launch* request) {
  launch = request;
  gridDim = launch->grid;
  blockDim = launch->block;
  warps_per_block = (blockDim.x * blockDim.y * blockDim.z + 31) / 32;
  random_state = launch->seed;
  *failure = idle_pauses = 0;
  static_shared_bytes(launch->static_shared_anchor);
  const int slots = launch->resident_blocks < MAX_RESIDENT ? launch->resident_blocks : MAX_RESIDENT;
  for (block = resident; block < resident + slots; block++) {
    block->alive = 0;
    if (block->stacks) continue;
    block->stacks = reserve(MAX_THREADS * STACK_BYTES);
    block->static_shared = reserve(1 << 20);
    block->dynamic_shared = reserve(1 << 20) + GUARD_BYTES;
  }
  const Word blocks = Word(gridDim.x) * gridDim.y * gridDim.z;
  for (Word started = 0, finished = 0; finished < blocks && !*failure;) {
    block = &resident[random_below(slots)];
    if (block->alive == 0) {
      if (started == blocks) continue;
      start_block(started++);
    }
    blockIdx = block->index;
    memcpy(segment.start, block->static_shared, segment.bytes);
    if (!advance_block()) strcpy(failure, "deadlock: a barrier or a shuffle lacks some threads");
    memcpy(block->static_shared, segment.start, segment.bytes);
    if (block->alive == 0) {
      check_guards();
      finished++;
    }
  }
  return failure;
}

// Kernels are built with g++'s checks for alignment, array bounds and division, which call these.
struct SourceLocation {
  const char* file;
  unsigned line;
};

static void fault_at(const SourceLocation* where, const char* what) {
  char message[256];
  snprintf(message, sizeof message, "%s, line %u: %s", where->file, where->line, what);
  fault(message);
}

extern "C" void __ubsan_handle_type_mismatch_v1(const SourceLocation* where) {
  fault_at(where, "a misaligned or null access");
}

extern "C" void __ubsan_handle_out_of_bounds(const SourceLocation* where) {
  fault_at(where, "an index outside its array");
}

extern "C" void __ubsan_handle_divrem_overflow(const SourceLocation* where) {
  fault_at(where, "an integer division by zero");
}

}  // namespace emulator
