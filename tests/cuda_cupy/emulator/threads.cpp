// Runs a grid on the CPU: blocks in turn, and each block's threads as fibers.
//
// A warp runs as far as it can before the next one starts, and launches take the warps, lanes and
// blocks forwards or backwards. So code that lacks a barrier reads stale values in one order or both.

#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

struct Position { unsigned x; };
extern "C" { Position threadIdx, blockIdx, gridDim; }

constexpr unsigned WARP = 32, MOST = 1024, STACK = 1 << 18;
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

#ifdef __x86_64__  // ucontext makes a system call for each switch, and is 30 times slower
typedef void* Context;
extern "C" void switch_context(Context* from, Context* to);
asm(".text\nswitch_context:\n"
    "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");
static void prepare(Context* context, char* stack, unsigned size, void (*start)()) {
  void** top = (void**)(stack + size);
  top[-2] = (void*)start;
  *context = top - 8;
}
#else
typedef ucontext_t Context;
static void switch_context(Context* from, Context* to) { swapcontext(from, to); }
static void prepare(Context* context, char* stack, unsigned size, void (*start)()) {
  getcontext(context);
  context->uc_stack.ss_sp = stack, context->uc_stack.ss_size = size;
  makecontext(context, start, 0);
}
#endif

static struct Fiber { Context context; State state; uint64_t posted, received; unsigned distance; } fibers[MOST];
alignas(64) static char stacks[MOST][STACK + 320];  // uneven, so that they spread over the cache
static Context scheduler;
static void (*entry)(const char*);
static const char* arguments;
static sigjmp_buf escape;

static void pause_as(State state) {
  fibers[threadIdx.x].state = state;
  switch_context(&fibers[threadIdx.x].context, &scheduler);
}

static void start() {
  entry(arguments);
  pause_as(DONE);
}

extern "C" void __syncthreads() { pause_as(AT_BARRIER); }

extern "C" uint64_t shuffle(uint64_t bits, unsigned distance) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.posted = bits, fiber.distance = distance;
  pause_as(AT_SHUFFLE);
  return fiber.received;
}

// Until the warp is at a barrier or done. False if its lanes part ways.
static bool run_warp(unsigned first, bool backwards) {
  for (Fiber* lanes = fibers + first;;) {
    for (unsigned turn = 0; turn < WARP; ++turn) {
      threadIdx.x = first + (backwards ? WARP - 1 - turn : turn);
      switch_context(&scheduler, &fibers[threadIdx.x].context);
    }
    for (unsigned lane = 0; lane < WARP; ++lane)
      if (lanes[lane].state != lanes->state) return false;
    if (lanes->state != AT_SHUFFLE) return true;
    for (unsigned lane = 0; lane < WARP; ++lane)
      lanes[lane].received = lanes[(lane ^ lanes[lane].distance) % WARP].posted;
  }
}

static const char* run_grid(unsigned blocks, unsigned threads, bool backwards) {
  gridDim.x = blocks;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    for (unsigned each = 0; each < threads; ++each)
      prepare(&fibers[each].context, stacks[each], sizeof stacks[each], start);
    do {
      for (unsigned first = 0; first < threads; first += WARP)
        if (!run_warp(backwards ? threads - WARP - first : first, backwards))
          return "not all of a warp reached a shuffle or a barrier";
      for (unsigned first = 0; first < threads; first += WARP)
        if (fibers[first].state != fibers->state) return "not all of a block reached a barrier";
    } while (fibers->state != DONE);
  }
  return nullptr;
}

// Null, or what went wrong.
extern "C" const char* launch(
    void (*kernel)(const char*), const char* packed, unsigned blocks, unsigned threads, bool backwards) {
  const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
  struct sigaction ours = {}, theirs[5];
  ours.sa_handler = [](int number) { siglongjmp(escape, number); };
  ours.sa_flags = SA_NODEFER;
  for (int each = 0; each < 5; ++each) sigaction(signals[each], &ours, theirs + each);
  entry = kernel, arguments = packed;
  const char* fault;
  switch (sigsetjmp(escape, 0)) {
    case 0: fault = run_grid(blocks, threads, backwards); break;
    case SIGSEGV: fault = "an illegal address"; break;
    default: fault = "a misaligned address, or undefined arithmetic";
  }
  for (int each = 0; each < 5; ++each) sigaction(signals[each], theirs + each, nullptr);
  return fault;
}

extern "C" unsigned short half_of(float x) {
  const _Float16 rounded = x;
  unsigned short result = 0x7FFF;  // the GPU has one NaN
  if (x == x) memcpy(&result, &rounded, 2);
  return result;
}

extern "C" float float_of(unsigned short x) {
  _Float16 value;
  memcpy(&value, &x, 2);
  return value;
}
