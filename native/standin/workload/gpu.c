// Commands that use the GPU. Times are in nanoseconds. CALL is the name of a driver call in cupti_api.h.
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

#include "cuda_api.h"
#include "cupti_api.h"
#include "workload.h"

// The names of the loaded kernels, one after another.
static pthread_mutex_t names_lock = PTHREAD_MUTEX_INITIALIZER;
static char names[16 << 20], *names_end = names;

const char *kernel_name(const char *name) {
  name = numbered(name);
  pthread_mutex_lock(&names_lock);
  // Only the first few are shared, which keeps the search short.
  char *found = names;
  for (int i = 0; found < names_end && strcmp(found, name); i++) {
    found = i < 300 ? found + strlen(found) + 1 : names_end;
  }
  if (found == names_end) {
    if (strlen(name) >= (size_t)(names + sizeof names - found)) fail("the workload has too many kernels");
    names_end = stpcpy(found, name) + 1;
  }
  pthread_mutex_unlock(&names_lock);
  return found;
}

static void unload(char **a) {
  (void)a;
  names_end = names;
}

static void submit(const char *call, const char *otherwise, struct work w) {
  w.device = device;
  w.stream = stream;
  if (standin_driver.call(*call ? call : otherwise, &w) != CU_OK) fail("the driver is not initialized");
}

static void kernel(char **a) {
  struct work w = {.kind = KIND_CONCURRENT_KERNEL, .name = kernel_name(a[0]), .duration = (uint64_t)atoll(a[1])};
  submit(a[2], "cuLaunchKernel", w);
}

static void copy(char **a) {
  static const struct {
    const char *name;
    uint8_t kind, from, to;
  } ways[] = {
    {"htod", COPY_HTOD, MEMORY_PINNED, MEMORY_DEVICE}, {"htod-pageable", COPY_HTOD, MEMORY_PAGEABLE, MEMORY_DEVICE},
    {"dtoh", COPY_DTOH, MEMORY_DEVICE, MEMORY_PINNED}, {"dtoh-pageable", COPY_DTOH, MEMORY_DEVICE, MEMORY_PAGEABLE},
    {"htoa", COPY_HTOA, MEMORY_PINNED, MEMORY_ARRAY},  {"atoh", COPY_ATOH, MEMORY_ARRAY, MEMORY_PINNED},
    {"atoa", COPY_ATOA, MEMORY_ARRAY, MEMORY_ARRAY},   {"atod", COPY_ATOD, MEMORY_ARRAY, MEMORY_DEVICE},
    {"dtoa", COPY_DTOA, MEMORY_DEVICE, MEMORY_ARRAY},  {"dtod", COPY_DTOD, MEMORY_DEVICE, MEMORY_DEVICE},
    {"htoh", COPY_HTOH, MEMORY_PINNED, MEMORY_PINNED}, {"peer", COPY_PTOP, MEMORY_DEVICE, MEMORY_DEVICE},
    {"unknown", 200, MEMORY_DEVICE, MEMORY_DEVICE},
  };
  size_t i = 0;
  while (strcmp(ways[i].name, a[0])) {
    if (++i == COUNT(ways)) fail("there is no way to copy called %s", a[0]);
  }
  bool peer = ways[i].kind == COPY_PTOP;
  struct work w = {.kind = peer ? KIND_MEMCPY2 : KIND_MEMCPY, .duration = 1000, .bytes = (uint64_t)atoll(a[1]),
          .copy_kind = ways[i].kind, .from = ways[i].from, .to = ways[i].to};
  submit(a[2], peer ? "cuMemcpyPeerAsync" : "cuMemcpyAsync", w);
}

static void fill(char **a) {
  submit(a[1], "cuMemsetD8Async", (struct work){.kind = KIND_MEMSET, .duration = 1000, .bytes = (uint64_t)atoll(a[0])});
}

static void call(char **a) { submit(a[0], "cuStreamSynchronize", (struct work){0}); }
static void use_device(char **a) { device = (uint32_t)atoi(a[0]); }
static void use_stream(char **a) { stream = (uint32_t)atoi(a[0]); }
static void drop(char **a) { standin_driver.to_drop = atol(a[0]); }
static void untimed(char **a) { standin_driver.to_leave_untimed = atol(a[0]); }

static void init(char **a) {
  (void)a;
  if (cuInit(0) != CU_OK) fail("cuInit failed");
}

static void traced(char **a) {
  const struct tracer *tracer = standin_driver.tracer;
  set_reply("%d", tracer && tracer->traces(!strcmp(a[0], "replays") ? KIND_GRAPH_TRACE : KIND_CONCURRENT_KERNEL));
}

static void held(char **a) {
  (void)a;
  set_reply("%zu", standin_driver.tracer->held());
}

static void tracer_path(char **a) {
  (void)a;
  Dl_info library;
  char path[PATH_MAX];
  set_reply("%s", dladdr(standin_driver.tracer, &library) ? realpath(library.dli_fname, path) : "none");
}

const struct command gpu_commands[] = {
  {"init", init},
  {"kernel", kernel},     // NAME TIME [CALL]
  {"copy", copy},         // WAY BYTES [CALL]
  {"memset", fill},       // BYTES [CALL]
  {"sync", call},         // waits for the stream
  {"call", call},         // CALL, with no work
  {"device", use_device}, // ORDINAL
  {"stream", use_stream}, // NUMBER
  {"unload", unload},     // later kernels' names take the addresses of earlier ones
  {"drop", drop},         // N: CUPTI drops the next N records of work
  {"untimed", untimed},   // N: CUPTI gives the next N without times
  {"traced", traced},     // kernels|replays: replies 1 or 0
  {"held", held},         // replies with the number of buffers that have not been delivered
  {"tracer", tracer_path}, // replies with the path of the CUPTI in use
  {0},
};
