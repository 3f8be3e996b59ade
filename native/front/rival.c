// Follows what CUPTI's other client asks for, and has the shim step aside before each of its calls.
#include "cupti/abi.h"
#include "front/front.h"
#include "shared/clock.h"

struct rival rival;

static void enter(void) {
  rival.calls++;
  const struct shim_services *running = shim;
  if (running) running->yield();
}

static int leave(int status) {
  rival.last_call = steady_now();
  rival.calls--;
  return status;
}

// Makes a call that changes how CUPTI traces, between the workload's graph calls if it can.
static int change(vendor_function *real, HOOK_PARAMETERS) {
  bool held = shim && hold_launches(SECOND);
  int status = real(HOOK_ARGUMENTS);
  if (held) release_launches();
  return status;
}

int rival_call(vendor_function *real, HOOK_PARAMETERS) {
  enter();
  return leave(change(real, HOOK_ARGUMENTS));
}

int rival_flush(vendor_function *real, HOOK_PARAMETERS) {
  enter();
  return leave(real(HOOK_ARGUMENTS));
}

// Kinds past the last bit share it.
static uint64_t kind_bit(uintptr_t kind) { return UINT64_C(1) << ((uint32_t)kind < 63 ? (uint32_t)kind : 63); }

static int set_kind(uintptr_t kind, bool on, vendor_function *real, HOOK_PARAMETERS) {
  enter();
  rival.finalized = false;
  int status = change(real, HOOK_ARGUMENTS);
  if (on && status == ABI_SUCCESS) rival.kinds |= kind_bit(kind);
  if (!on) rival.kinds &= ~kind_bit(kind);
  return leave(status);
}

int rival_enable(vendor_function *real, HOOK_PARAMETERS) { return set_kind(a, true, real, HOOK_ARGUMENTS); }
int rival_disable(vendor_function *real, HOOK_PARAMETERS) { return set_kind(a, false, real, HOOK_ARGUMENTS); }
int rival_enable_in_context(vendor_function *real, HOOK_PARAMETERS) { return set_kind(b, true, real, HOOK_ARGUMENTS); }
int rival_disable_in_context(vendor_function *real, HOOK_PARAMETERS) { return set_kind(b, false, real, HOOK_ARGUMENTS); }

int rival_register_buffers(vendor_function *real, HOOK_PARAMETERS) {
  enter();
  int status = change(real, HOOK_ARGUMENTS);
  if (status == ABI_SUCCESS) {
    rival.request_buffer = (void *)a;
    rival.complete_buffer = (void *)b;
  }
  return leave(status);
}

int rival_register_clock(vendor_function *real, HOOK_PARAMETERS) {
  enter();
  uint64_t (*clock)(void) = (uint64_t(*)(void))a;
  // Each repeated registration makes CUPTI misdate more records, ours among them.
  int status = shim && clock && clock == rival.clock ? ABI_SUCCESS : change(real, HOOK_ARGUMENTS);
  if (status == ABI_SUCCESS) rival.clock = clock;
  return leave(status);
}

int rival_set_thread_ids(vendor_function *real, HOOK_PARAMETERS) {
  enter();
  int status = change(real, HOOK_ARGUMENTS);
  if (status == ABI_SUCCESS) rival.system_thread_ids = (uint32_t)a == ABI_THREAD_ID_TYPE_SYSTEM;
  return leave(status);
}

// Detaching CUPTI kills a workload whose graphs were built while it was attached, and we attached it before all of
// them. This may be inside a CUPTI callback, so the shim's thread disables the client's kinds in its place.
int rival_finalize(vendor_function *real, HOOK_PARAMETERS) {
  if (!shim) return real(HOOK_ARGUMENTS);
  rival.finalized = true;
  rival.last_call = steady_now();
  return ABI_SUCCESS;
}
