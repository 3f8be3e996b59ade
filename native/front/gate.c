// Keeps changes to CUPTI's tracing, ours and its other client's, apart from the calls that launch, build or destroy a
// graph. A change in the middle of a launch gives that replay false times, or crashes the workload.
//
// Such a call waits only while a change is being made, for ours some 30 µs, or is waiting for another thread's call.
#include <pthread.h>
#include <sched.h>

#include "front/front.h"
#include "shared/clock.h"

// A launch can block for as long as the GPU's queue is full, so the others are let through this often.
#define LONGEST_HOLD (20 * MILLISECOND)
// Whatever another client does with the gate shut, it must not hang the workload.
#define LONGEST_WAIT (2 * SECOND)

static _Atomic int launching, holds;
static _Atomic uint64_t passed;
// CUPTI's callbacks run inside a launch, and may call CUPTI. A thread never waits for itself.
static _Thread_local int own_launches, own_holds;

// Most waits are far shorter than a sleep.
static void wait_a_moment(int64_t since) {
  if (steady_now() - since < MILLISECOND) {
    sched_yield();
  } else {
    nap();
  }
}

int pass_gate(vendor_function *real, HOOK_PARAMETERS) {
  bool exempt = own_launches++ || own_holds;
  for (launching++; holds && !exempt; launching++) {
    launching--;
    for (int64_t since = steady_now(); holds && !exempt; wait_a_moment(since)) exempt = steady_now() - since > LONGEST_WAIT;
  }
  int status = real(HOOK_ARGUMENTS);
  own_launches--;
  launching--;
  passed++;
  return status;
}

bool hold_launches(int64_t patience) {
  for (int64_t deadline = steady_now() + patience;; nap()) {
    holds++;
    int64_t since = steady_now();
    for (; steady_now() - since < LONGEST_HOLD; wait_a_moment(since)) {
      if (launching > own_launches) continue;
      own_holds++;
      return true;
    }
    holds--;
    if (steady_now() >= deadline) return false;
  }
}

void release_launches(void) {
  own_holds--;
  holds--;
}

uint64_t graph_launches(void) { return passed; }

// The threads that these counted do not exist in a child.
static void reset(void) {
  launching = own_launches;
  holds = own_holds;
}

__attribute__((constructor)) static void reset_at_fork(void) { pthread_atfork(NULL, NULL, reset); }
