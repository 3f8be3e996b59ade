// Commands for NVTX ranges. At the first, the library in NVTX_INJECTION64_PATH is asked to fill in the functions.
#include <dlfcn.h>
#include <pthread.h>
#include <wchar.h>

#include "nvtx_api.h"
#include "workload.h"

static void *functions[MODULES][FUNCTIONS];

static int get_module(int module, void ****table, unsigned *size) {
  static void **slots[MODULES][FUNCTIONS + 1];
  if (module <= 0 || module >= MODULES) return 0;
  for (int i = 1; i < FUNCTIONS; i++) slots[module][i] = &functions[module][i];
  *table = slots[module];
  *size = FUNCTIONS;
  return 1;
}

static void set_version(uint32_t version) { (void)version; }

static const void *get_table(uint32_t id) {
  static const struct callbacks_table callbacks = {sizeof callbacks, get_module};
  static const struct version_table version = {sizeof version, 3, 0, set_version};
  return id == TABLE_CALLBACKS ? (const void *)&callbacks : id == TABLE_VERSION ? &version : NULL;
}

static void inject(void) {
  const char *path = getenv("NVTX_INJECTION64_PATH");
  void *library = path ? dlopen(path, RTLD_LAZY) : NULL;
  int (*initialize)(const void *(*)(uint32_t)) = library ? dlsym(library, "InitializeInjectionNvtx2") : NULL;
  if (initialize && !initialize(get_table)) dlclose(library);
}

static void *function(int module, int id) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, inject);
  return functions[module][id];
}

// NVTX calls a function that was filled in, and gives 0 for one that was not.
#define NVTX(module, id, result, parameters, ...) \
  (function(module, id) ? ((result(*) parameters)function(module, id))(__VA_ARGS__) : (result)0)

static struct event_attributes attributes(int type, const void *message) {
  struct event_attributes event = {.version = 3, .size = sizeof event, .messageType = type, .message = message};
  return event;
}

static void push(char **a) { set_reply("%d", NVTX(MODULE_CORE, RangePushA, int, (const char *), numbered(a[0]))); }

static void push_wide(char **a) {
  wchar_t name[256];
  swprintf(name, COUNT(name), L"%s", a[0]);
  NVTX(MODULE_CORE, RangePushW, int, (const wchar_t *), name);
}

static void push_attributes(char **a) {
  struct event_attributes event = attributes(MESSAGE_ASCII, a[0]);
  NVTX(MODULE_CORE, RangePushEx, int, (const void *), &event);
}

static void pop(char **a) {
  (void)a;
  set_reply("%d", NVTX(MODULE_CORE, RangePop, int, (void), ));
}

static uint64_t started;
static void start(char **a) { started = NVTX(MODULE_CORE, RangeStartA, uint64_t, (const char *), a[0]); }

static void end(char **a) {
  (void)a;
  NVTX(MODULE_CORE, RangeEnd, void, (uint64_t), started);
}

static void *domain(const char *name) { return NVTX(MODULE_CORE2, DomainCreateA, void *, (const char *), name); }

static void domain_push(char **a) {
  void *name = NVTX(MODULE_CORE2, DomainRegisterStringA, void *, (void *, const char *), domain(a[0]), numbered(a[1]));
  struct event_attributes event = attributes(MESSAGE_REGISTERED, name);
  NVTX(MODULE_CORE2, DomainRangePushEx, int, (void *, const void *), domain(a[0]), &event);
}

static void domain_pop(char **a) { NVTX(MODULE_CORE2, DomainRangePop, int, (void *), domain(a[0])); }

const struct command nvtx_commands[] = {
  {"push", push},                       // NAME: replies with the depth
  {"push-wide", push_wide},             // NAME
  {"push-attributes", push_attributes}, // NAME
  {"pop", pop},                         // replies with the depth
  {"start", start},                     // NAME: a range that any thread may end
  {"end", end},
  {"domain-push", domain_push},         // DOMAIN NAME, as a registered string
  {"domain-pop", domain_pop},           // DOMAIN
  {0},
};
