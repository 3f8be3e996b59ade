// Starts CUPTI tracing, flushes it, and takes turns with CUPTI's other client.
//
// CUPTI has room for one client's buffers. When the front sees another client call, that call waits while our thread
// stops tracing and gets its buffers back. We trace again once the other has disabled all it enabled and gone quiet.
// A pause is the same stepping aside.
// We never subscribe to callbacks, which would lock others out, and never finalize, which kills jobs that use graphs.
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cupti/buffers.h"
#include "cupti/calls.h"
#include "cupti/graphs.h"
#include "cupti/pool.h"
#include "cupti/records.h"
#include "cupti/timebase.h"
#include "cupti/vendor.h"
#include "shared/settings.h"
#include "shim/life.h"
#include "shim/ring.h"

// GPU timestamps are converted to the CPU's clock, and may fall a little before the launch.
#define CLOCK_SLACK (2 * MILLISECOND)
#define RIVAL_QUIET (2 * SECOND)
// How long we wait for our work in flight before handing over, and how long the other client waits for us.
#define HANDOVER_PATIENCE SECOND
#define YIELD_PATIENCE (3 * SECOND)

// Kernel tracing without the copy kinds leaks GPU memory under graphs.
static const int work_kinds[] = {ABI_KIND_MEMCPY, ABI_KIND_MEMCPY2, ABI_KIND_MEMSET, ABI_KIND_CONCURRENT_KERNEL};

static _Atomic bool our_turn;
static bool devices_described;
// While it is not our turn, the wall time up to which that has been reported.
static int64_t away_since;
static enum gpuspan_reason away_for = GPUSPAN_OTHER_PROFILER;
static int64_t stall_after, oldest_buffer, oldest_since;

static bool rival_is_active(void) { return front->rival->calls > 0 || front->rival->kinds != 0; }

// A replay traced kernel by kernel leaves its graph slower for good, so GRAPH_TRACE is on first and off last.
static int start_tracing(void) {
  pool_configure(graphs_may_switch());
  // The other client may have told CUPTI that buffers come cleared.
  cuptiActivitySetAttribute(ABI_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &(size_t){1}, &(uint8_t){0});
  int status = cuptiActivityRegisterCallbacks(buffers_lend, records_receive);
  if (status == ABI_SUCCESS) graphs_trace(true);
  for (size_t i = 0; i < COUNT(work_kinds) && status == ABI_SUCCESS; i++) status = cuptiActivityEnable(work_kinds[i]);
  if (status == ABI_SUCCESS) calls_trace(true);
  return status;
}

static void stop_tracing(void) {
  calls_trace(false);
  for (size_t i = COUNT(work_kinds); i-- > 0;) cuptiActivityDisable(work_kinds[i]);
  graphs_trace(false);
}

static void count_dropped(void) {
  size_t dropped = 0;
  if (cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped) != ABI_SUCCESS || !dropped) return;
  ring_lock();
  ring_lose(GPUSPAN_VENDOR_LOSS, dropped, ring_complete(), wall_now() + FLUSH_INTERVAL);
  ring_unlock();
}

// Gets every buffer back, giving work in flight until the deadline to finish.
static void collect_all(int64_t deadline) {
  while (cuptiActivityFlushAll(0) == ABI_SUCCESS && buffers_oldest() != INT64_MAX && steady_now() < deadline) nap();
  records_force_flush(0);
  count_dropped();
}

// Reports that we have not traced up to now, and returns that time.
static int64_t note_absence(void) {
  int64_t now = wall_now();
  ring_lock();
  timebase_calibrate();
  ring_lose(away_for, 0, away_since, now);
  ring_unlock();
  return away_since = now;
}

static void hand_over(void) {
  if (!front->hold_launches(0)) return;
  away_since = wall_now();
  stop_tracing();
  front->release_launches();
  collect_all(steady_now() + HANDOVER_PATIENCE);
  // A client registers once, and expects its callbacks to be there still.
  if (front->rival->request_buffer) {
    cuptiActivityRegisterCallbacks((abi_request_buffer *)front->rival->request_buffer,
                                   (abi_complete_buffer *)front->rival->complete_buffer);
  }
  our_turn = false;
}

static void take_back(void) {
  // The other client raises `calls` and then reads our_turn, so one of us sees the other.
  our_turn = true;
  if (rival_is_active() || !front->hold_launches(0)) {
    our_turn = false;
    return;
  }
  // What it has not collected yet must reach its own callback.
  if (front->rival->request_buffer) cuptiActivityFlushAll(ABI_FLUSH_FORCED);
  if (start_tracing() == ABI_SUCCESS) {
    note_absence();
  } else {
    stop_tracing();
    our_turn = false;
  }
  front->release_launches();
}

static void yield(void) {
  if (life_is_forked() || !our_turn) return;
  life_wake();
  for (int64_t deadline = steady_now() + YIELD_PATIENCE; our_turn && steady_now() < deadline;) nap();
}

// One hung kernel holds back its whole buffer. A forced flush gives that up, and its end with it, so we force only once.
static void look_for_stall(int64_t now) {
  int64_t oldest = buffers_oldest();
  if (oldest != oldest_buffer || oldest == INT64_MAX || records_await_progress()) {
    oldest_buffer = oldest;
    oldest_since = now;
  } else if (now - oldest_since >= stall_after) {
    records_force_flush(stall_after);
  }
}

static int64_t flush(int64_t now) {
  graphs_count_unseen(!our_turn && front->rival->kinds != 0);
  if (!our_turn) return note_absence();
  int64_t began = wall_now();
  cuptiActivityFlushAll(0);
  look_for_stall(now);
  count_dropped();
  buffers_follow_rate();
  graphs_follow_rate(now);
  return earlier(began, buffers_oldest()) - CLOCK_SLACK;
}

static void finalize_for_rival(void) {
  uint64_t kinds = atomic_exchange(&front->rival->kinds, 0);
  for (int kind = 0; kinds; kind++, kinds >>= 1) {
    if (kinds & 1) cuptiActivityDisable(kind);
  }
}

static int64_t attend(int64_t now) {
  if (atomic_exchange(&front->rival->finalized, false) && !our_turn) finalize_for_rival();
  bool exhausted = pool_spent() >= POOL_LAST_BUFFER, step_aside = exhausted || life_is_paused() || rival_is_active();
  if (step_aside) away_for = exhausted ? GPUSPAN_VENDOR_LOSS : life_is_paused() ? GPUSPAN_PAUSED : GPUSPAN_OTHER_PROFILER;
  if (our_turn && step_aside) {
    hand_over();
  } else if (!our_turn && !step_aside && now - front->rival->last_call >= RIVAL_QUIET) {
    take_back();
  }
  devices_described = devices_described || vendor_describe_devices();
  bool pending = !devices_described || (our_turn && step_aside);
  return earlier(graphs_attend(now), pending ? steady_now() + FLUSH_INTERVAL / 10 : INT64_MAX);
}

static int64_t drain(int64_t deadline) {
  devices_described = devices_described || vendor_describe_devices();
  if (!our_turn) return note_absence();
  collect_all(deadline);
  our_turn = false;
  return wall_now();
}

EXPORT shim_start_function gpuspan_shim_start;

const char *gpuspan_shim_start(const struct front_services *services, struct shim_services *shim) {
  static const struct vendor cupti = {flush, attend, drain};
  static char text[256];
  const char *missing = vendor_load(services);
  if (missing) {
    snprintf(text, sizeof text, "the driver or CUPTI has no %s; CUDA %d needs a newer one", missing, GPUSPAN_CUDA_MAJOR);
    return text;
  }
  snprintf(text, sizeof text, "CUPTI %u", cupti_version);
  if (!ring_create(text)) {
    snprintf(text, sizeof text, "cannot create shared memory (%s); allow memfd_create and files of 32 MiB", strerror(errno));
    return text;
  }
  stall_after = duration_setting("GPUSPAN_STALL_AFTER", 30 * SECOND);
  graphs_configure();

  // The other client may have been first, or may be what is starting CUDA at this moment.
  away_since = wall_now();
  our_turn = !rival_is_active();
  int status = ABI_SUCCESS, error = 0;
  if (our_turn) status = start_tracing();
  ring_lock();
  timebase_calibrate();
  ring_unlock();
  if (status == ABI_SUCCESS) {
    ring_connect();
    error = life_start(&cupti, services);
  }
  if (status != ABI_SUCCESS || error) {
    if (our_turn) stop_tracing();
    const char *cause = error ? strerror(error) : "an unknown error";
    if (!error) cuptiGetResultString(status, &cause);
    snprintf(text, sizeof text, "CUPTI %u did not start (%s); check that it suits the driver and that no other "
             "profiler is attached", cupti_version, cause);
    return text;
  }
  *shim = (struct shim_services){life_finish, yield, graphs_before_instantiation, graphs_after_instantiation};
  return NULL;
}
