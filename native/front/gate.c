// Keeps changes to CUPTI's tracing apart from graph launches. A change in the middle of a launch gives that replay
// false times, or crashes the workload.
//
// A launch waits only while a change is being made, which takes some 30 µs, or is waiting for another thread's launch.
#include <pthread.h>
#include <sched.h>

#include "front/front.h"
#include "shared/clock.h"

// A launch can block for as long as the GPU's queue is full, so the others are let through this often.
#define LONGEST_HOLD (20 * MILLISECOND)

static _Atomic int launching, holds;
static _Atomic uint64_t passed;

// Most waits are far shorter than a sleep.
static void wait_a_moment(int64_t since) {
  if (steady_now() - since < MILLISECOND) {
    sched_yield();
  } else {
    nap();
  }
}

int pass_gate(vendor_function *real, HOOK_PARAMETERS) {
  for (launching++; holds; launching++) {
    launching--;
    for (int64_t since = steady_now(); holds;) wait_a_moment(since);
  }
  int status = real(HOOK_ARGUMENTS);
  launching--;
  passed++;
  return status;
}

bool hold_launches(int64_t patience) {
  for (int64_t deadline = steady_now() + patience;; nap()) {
    holds++;
    int64_t since = steady_now();
    for (; steady_now() - since < LONGEST_HOLD; wait_a_moment(since)) {
      if (!launching) return true;
    }
    holds--;
    if (steady_now() >= deadline) return false;
  }
}

void release_launches(void) { holds--; }

uint64_t graph_launches(void) { return passed; }

// The threads that these counted do not exist in a child.
static void reset(void) { launching = holds = 0; }

__attribute__((constructor)) static void reset_at_fork(void) { pthread_atfork(NULL, NULL, reset); }
