// The driver calls InitializeInjection from cuInit. We then find CUPTI and start the shim for its CUDA major.
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "front/front.h"
#include "shared/channel.h"
#include "shared/pause.h"
#include "shared/settings.h"

const struct shim_services *_Atomic shim;

// Resolved at once: before CUDA starts, the workload may change its directory, and an upgrade may move a link.
static char own_folder[PATH_MAX];

__attribute__((constructor)) static void find_own_folder(void) {
  int saved = errno;
  Dl_info own;
  if (dladdr(own_folder, &own) && strlen(own.dli_fname) < sizeof own_folder) {
    if (!realpath(own.dli_fname, own_folder)) strcpy(own_folder, own.dli_fname);
    char *slash = strrchr(own_folder, '/');
    if (slash) *slash = '\0';
  }
  errno = saved;
}

static const char *start_shim(void) {
  static struct front_services front = {
      .lookup = real_lookup,
      .sees_instantiation = sees_instantiation,
      .hold_launches = hold_launches,
      .release_launches = release_launches,
      .graph_launches = graph_launches,
      .next_range_event = next_range_event,
      .dropped_range_events = dropped_range_events,
      .rival = &rival,
  };
  static struct shim_services services;
  static char text[PATH_MAX + 128];

  if (paused_by_file()) return "it started while tracing was paused, and loaded nothing; restart it to trace it";
  // CUPTI overflows its stack when there is no driver, so that comes first.
  front.driver = loaded_library("libcuda.so");
  if (!front.driver) return "the CUDA driver, libcuda.so.1, is not loaded";
  int major;
  front.cupti = open_cupti(front.driver, &major);
  if (!front.cupti) {
    return "no CUPTI for CUDA 12 or 13 was found; install the toolkit's or the nvidia-cuda-cupti wheel, "
           "or set GPUSPAN_CUPTI to a libcupti.so";
  }
  snprintf(text, sizeof text, "%s-cu%d/libgpuspan-cupti.so", own_folder, major);
  void *library = real_open(text, RTLD_NOW | RTLD_LOCAL);
  shim_start_function *start = library ? (shim_start_function *)real_lookup(library, SHIM_START_SYMBOL) : NULL;
  if (!start) {
    snprintf(text, sizeof text, "the shim for CUDA %d did not load (%s); run gpuspan build-shims", major, dlerror());
    return text;
  }
  const char *declined = start(&front, &services);
  if (!declined) shim = &services;
  return declined;
}

static void start_next_injection(void) {
  const char *path = setting("GPUSPAN_NEXT_INJECTION");
  void *library = path[0] ? real_open(path, RTLD_NOW | RTLD_LOCAL) : NULL;
  int (*initialize)(void) = library ? (int (*)(void))real_lookup(library, "InitializeInjection") : NULL;
  if (initialize && !is_ours((void *)initialize)) initialize();
}

EXPORT int InitializeInjection(void) {
  static _Atomic bool started;
  if (atomic_exchange(&started, true)) return 1;
  // The user's own tool goes first. If it uses CUPTI, we then see that and wait our turn.
  start_next_injection();
  if (disabled_by_setting()) return 1;
  const char *declined = start_shim();
  int connection = declined ? channel_open(-1, declined) : -1;
  if (connection >= 0) close(connection);
  dlerror();
  return 1;
}

// Python's multiprocessing ends its workers with _exit, which runs no exit handler.
static _Noreturn void finish_and_exit(int status) {
  const struct shim_services *running = shim;
  if (running) running->finish();
  for (;;) syscall(SYS_exit_group, status);
}

EXPORT void _exit(int status) { finish_and_exit(status); }
EXPORT void _Exit(int status) { finish_and_exit(status); }

// A workload built with AddressSanitizer otherwise refuses to start when anything is preloaded.
EXPORT __attribute__((weak)) const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
