// CUPTI's calls, and the rules for them.
//
//   STANDIN_CUPTI_ERROR=35  enabling a kind fails with that result
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
struct state state = {
  .device_buffer_size = 3200000,
  .device_buffer_limit = 250,
  .device_buffers_ready = 3,
  .per_thread_buffers = STANDIN_VERSION >= CUPTI_13_0,
};

// The rival sets this around a call that only it may make.
_Thread_local const char *standin_permitted;

static void check_permitted(const char *call) {
  if (!standin_permitted || strcmp(standin_permitted, call)) fail("%s was called", call);
}

// The rival gives the addresses of its callbacks here, so that no lock of the loader's is needed to tell them.
const void *standin_rival_callbacks[3];

bool is_rival(const void *function) {
  for (size_t i = 0; i < COUNT(standin_rival_callbacks); i++) {
    if (function == standin_rival_callbacks[i]) return true;
  }
  return false;
}

uint64_t on_clock(uint64_t ns) {
  if (!state.clock) return ns;
  return llabs((long long)(state.clock() - now())) < 60000000000 ? ns : ticks(ns);
}

static pid_t attached_in;

static void *work(void *unused) {
  for (;;) {
    usleep(20000);
    deliver(FULL_BUFFERS);
  }
  return unused;
}

static struct driver *find_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!library) fail("CUPTI was called with no driver");
  return dlsym(library, "standin_driver");
}

static void attach(void) {
  attached_in = getpid();
  state.driver = find_driver();
  if (atomic_exchange(&state.driver->tracer, &tracer)) fail("two copies of CUPTI are in use");
  state.driver->watch_release = check_release;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t worker;
  pthread_create(&worker, NULL, work, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// enter begins a call that reads or changes the state, and leave ends it.
static void enter(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, attach);
  if (attached_in != getpid()) fail("CUPTI was called in a forked child");
  pthread_mutex_lock(&lock);
}

static int leave(int result) {
  pthread_mutex_unlock(&lock);
  return result;
}

int cuptiGetVersion(uint32_t *version) {
  find_driver();
  *version = STANDIN_VERSION;
  return OK;
}

int cuptiGetResultString(int result, const char **text) {
  *text = result == OK ? "CUPTI_SUCCESS" : result == 35 ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES" : "CUPTI_ERROR_UNKNOWN";
  return OK;
}

int cuptiGetCallbackName(int domain, uint32_t cbid, const char **name) {
  if (domain != DOMAIN_DRIVER_API || cbid == 0 || cbid >= CALLBACK_IDS) return INVALID_PARAMETER;
  *name = call_name(cbid);
  return OK;
}

// Like the real one, this ignores a registered clock.
int cuptiGetTimestamp(uint64_t *timestamp) {
  *timestamp = now();
  return OK;
}

// A client may put a clock back after the rival's, as CUPTI has no call to take one away.
int cuptiActivityRegisterTimestampCallback(clock_callback *clock) {
  if (!clock) return INVALID_PARAMETER;
  enter();
  if (!is_rival(clock) && !state.clock) fail("a clock callback was registered");
  state.clock = clock;
  return leave(OK);
}

int cuptiSubscribe(void **subscriber, void *callback, void *data) {
  (void)callback, (void)data;
  check_permitted(__func__);
  enter();
  if (state.subscribed) return leave(MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
  state.subscribed = true;
  *subscriber = &state;
  return leave(OK);
}

int cuptiUnsubscribe(void *subscriber) {
  enter();
  state.subscribed = false;
  return leave(subscriber == &state ? OK : INVALID_PARAMETER);
}

int cuptiFinalize(void) {
  check_permitted(__func__);
  cuptiActivityFlushAll(FLUSH_FORCED);
  enter();
  memset(state.kinds, 0, sizeof state.kinds);
  memset(state.calls, 0, sizeof state.calls);
  state.request = NULL;
  state.subscribed = false;
  state.thread_id_type = 0;
  return leave(OK);
}

int cuptiSetThreadIdType(int type) {
  enter();
  state.thread_id_type = type;
  return leave(OK);
}

int cuptiGetThreadIdType(int *type) {
  enter();
  *type = state.thread_id_type;
  return leave(OK);
}

int cuptiActivityRegisterCallbacks(request_callback *request, complete_callback *complete) {
  if (!request || !complete) return INVALID_PARAMETER;
  enter();
  state.request = request;
  state.complete = complete;
  return leave(OK);
}

static int switch_kind(int kind, bool on) {
  if (kind <= 0 || kind >= KINDS) return INVALID_PARAMETER;
  enter();
  if (state.driver->graph_launches) fail("tracing was changed during a graph's launch");
  state.kinds[kind] = on;
  if (kind == KIND_DRIVER) memset(state.calls, on, sizeof state.calls);
  return leave(OK);
}

int cuptiActivityEnable(int kind) {
  if (STANDIN_VERSION >= CUPTI_13_0 && setting("STANDIN_DRIVER", 13020) < 13000) return NOT_INITIALIZED;
  if (setting("STANDIN_CUPTI_ERROR", 0)) return (int)setting("STANDIN_CUPTI_ERROR", 0);
  if (kind == KIND_KERNEL) fail("KIND_KERNEL serializes the GPU");
  if (kind == KIND_SYNCHRONIZATION) fail("KIND_SYNCHRONIZATION records every poll");
  if (kind == KIND_MARKER) fail("KIND_MARKER keeps every range name");
  if (kind == KIND_GRAPH_TRACE && STANDIN_VERSION <= CUPTI_12_5) fail("GRAPH_TRACE was enabled before 12.5 Update 1");
  return switch_kind(kind, true);
}

int cuptiActivityDisable(int kind) { return switch_kind(kind, false); }

#if STANDIN_VERSION >= CUPTI_12_5
int cuptiActivityEnableDriverApi(uint32_t cbid, uint8_t enable) {
  if (cbid == 0 || cbid >= CALLBACK_IDS) return INVALID_PARAMETER;
  enter();
  state.calls[cbid] = enable;
  return leave(OK);
}
#endif

// access_attribute copies an attribute to or from value.
static int access_attribute(int attribute, const size_t *size, void *value, bool set) {
  const struct {
    int attribute;
    void *value;
    size_t size;
  } table[] = {
    {ATTR_DEVICE_BUFFER_SIZE, &state.device_buffer_size, sizeof(size_t)},
    {ATTR_DEVICE_BUFFER_POOL_LIMIT, &state.device_buffer_limit, sizeof(size_t)},
    {ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE, &state.device_buffers_ready, sizeof(size_t)},
    {ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &state.zeroed_buffers, 1},
    {ATTR_PER_THREAD_ACTIVITY_BUFFER, &state.per_thread_buffers, 1},
  };
  for (size_t i = 0; i < COUNT(table); i++) {
    if (table[i].attribute == attribute && *size >= table[i].size) {
      enter();
      memcpy(set ? table[i].value : value, set ? value : table[i].value, table[i].size);
      return leave(OK);
    }
  }
  return INVALID_PARAMETER;
}

int cuptiActivityGetAttribute(int attribute, size_t *size, void *value) {
  return access_attribute(attribute, size, value, false);
}

int cuptiActivitySetAttribute(int attribute, size_t *size, void *value) {
  return access_attribute(attribute, size, value, true);
}

// The rules on a whole configuration are checked at a flush, when a client has finished making it.
static void check_configuration(void) {
  if (state.per_thread_buffers && STANDIN_VERSION <= CUPTI_12_6) {
    fail("per-thread buffers were flushed before 12.6 Update 2");
  }
  if (!state.kinds[KIND_CONCURRENT_KERNEL] || is_rival(state.request)) return;
  if (!state.kinds[KIND_MEMCPY] || !state.kinds[KIND_MEMCPY2] || !state.kinds[KIND_MEMSET]) {
    fail("kernels are traced without the copy kinds");
  }
  if (state.device_buffer_size * state.device_buffer_limit > 256 << 20) fail("the pool of GPU memory is not capped");
}

int cuptiActivityFlushAll(uint32_t flags) {
  if (in_callback) fail("a flush was called inside a callback");
  enter();
  check_configuration();
  if (!state.request) return leave(NOT_INITIALIZED);
  leave(OK);
  deliver(flags & FLUSH_FORCED ? ALL_BUFFERS : FINISHED_BUFFERS);
  return OK;
}

// A period brings only full buffers, which the worker delivers in any case.
int cuptiActivityFlushPeriod(uint32_t milliseconds) {
  (void)milliseconds;
  return OK;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
  (void)context, (void)stream;
  *count = atomic_exchange(&dropped, 0);
  return OK;
}

int InitializeInjectionNvtx2(void *tables) {
  (void)tables;
  if (!find_driver()->ready) fail("NVTX was forwarded to CUPTI before cuInit");
  return 1;
}
