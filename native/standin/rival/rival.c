// A second client of CUPTI, which makes the calls that torch.profiler's Kineto makes, in its order.
//
// Like Kineto, it does not read a buffer that it did not allocate.
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "cupti_api.h"
#include "model.h"

extern _Thread_local const char *standin_permitted;
extern const void *standin_rival_callbacks[3];

enum { BUFFER_SIZE = 64 << 10 };
static const int kinds[] = {KIND_MEMCPY,  KIND_MEMSET, KIND_CONCURRENT_KERNEL, KIND_EXTERNAL_CORRELATION,
              KIND_RUNTIME, KIND_DRIVER, KIND_OVERHEAD};

static uint8_t *_Atomic own[1024];
static atomic_uint own_count;
static uint64_t session_start;
static uint32_t session_thread;
static void *subscriber;
static struct {
  atomic_uint kernels, calls, wrong;
} seen;

// A client may reach CUPTI by linking or through a handle. With none, the first is used.
static void *handle;
#define CUPTI(function) (handle ? (__typeof__(function) *)dlsym(handle, #function) : function)
#define CHECK(call) \
  if ((call) != OK) fail("the rival's %s failed", #call)

static uint64_t own_clock(void) { return ticks(now()); }

static void request(uint8_t **buffer, size_t *size, size_t *max_records) {
  *buffer = own[own_count++ % COUNT(own)] = memset(malloc(BUFFER_SIZE), 0xee, BUFFER_SIZE);
  *size = BUFFER_SIZE;
  *max_records = 0;
}

static bool disown(uint8_t *buffer) {
  for (size_t i = 0; i < COUNT(own); i++) {
    uint8_t *expected = buffer;
    if (atomic_compare_exchange_strong(&own[i], &expected, NULL)) return true;
  }
  return false;
}

static void complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
  (void)context, (void)stream, (void)size;
  if (!disown(buffer)) return;
  for (void *record = NULL; cuptiActivityGetNextRecord(buffer, valid, &record) == OK;) {
    const struct kernel_record *kernel = record;
    const struct call_record *call = record;
    if (kernel->kind == KIND_CONCURRENT_KERNEL) {
      seen.kernels++;
      seen.wrong += kernel->start < session_start || kernel->end > own_clock();
    } else if (call->kind == KIND_DRIVER) {
      seen.calls++;
      seen.wrong += call->threadId != session_thread;
    } else {
      seen.wrong += kernel->kind != KIND_MEMCPY && kernel->kind != KIND_MEMSET;
    }
  }
  free(buffer);
}

static void start(void) {
  standin_rival_callbacks[0] = request;
  standin_rival_callbacks[1] = complete;
  standin_rival_callbacks[2] = own_clock;
  seen.kernels = seen.calls = seen.wrong = 0;
  session_start = own_clock();
  session_thread = (uint32_t)pthread_self();
  CHECK(CUPTI(cuptiActivityRegisterTimestampCallback)(own_clock));
  CHECK(CUPTI(cuptiActivityRegisterCallbacks)(request, complete));
  for (size_t i = 0; i < COUNT(kinds); i++) CHECK(CUPTI(cuptiActivityEnable)(kinds[i]));
}

// rival takes one step, and describes what the session has seen. The steps are start, stop (which leaves the last
// buffers with CUPTI), collect, subscribe, unsubscribe, finalize, system-ids, and dlsym, after which calls go through
// a handle.
void rival(const char *step, char *reply, size_t size) {
  if (!strcmp(step, "start")) {
    start();
  } else if (!strcmp(step, "stop")) {
    for (size_t i = 0; i < COUNT(kinds); i++) CHECK(CUPTI(cuptiActivityDisable)(kinds[i]));
  } else if (!strcmp(step, "collect")) {
    CHECK(CUPTI(cuptiActivityFlushAll)(FLUSH_FORCED));
  } else if (!strcmp(step, "subscribe")) {
    standin_permitted = "cuptiSubscribe";
    CHECK(CUPTI(cuptiSubscribe)(&subscriber, NULL, NULL));
  } else if (!strcmp(step, "unsubscribe")) {
    CHECK(CUPTI(cuptiUnsubscribe)(subscriber));
  } else if (!strcmp(step, "finalize")) {
    standin_permitted = "cuptiFinalize";
    CHECK(CUPTI(cuptiFinalize)());
  } else if (!strcmp(step, "system-ids")) {
    CHECK(CUPTI(cuptiSetThreadIdType)(THREAD_ID_TYPE_SYSTEM));
  } else if (!strcmp(step, "dlsym")) {
    Dl_info library;
    dladdr(standin_rival_callbacks, &library);
    handle = dlopen(library.dli_fname, RTLD_NOW);
  } else {
    fail("the rival has no step %s", step);
  }
  standin_permitted = NULL;
  snprintf(reply, size, "kernels=%u calls=%u wrong=%u", seen.kernels, seen.calls, seen.wrong);
}
