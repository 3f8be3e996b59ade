// Commands for CUDA graphs. Each thread has one graph at a time.
//
// ROUTE is the way to a driver function: "link"; "dlsym" on the driver's handle; "default", which is dlsym with
// RTLD_DEFAULT; "proc" and "proc1", the two versions of cuGetProcAddress as linked; or "runtime", which goes as the
// CUDA runtime does, from dlsym to cuGetProcAddress, and asks that for itself first.
#include <dlfcn.h>
#include <string.h>

#include "cuda_api.h"
#include "workload.h"

static _Thread_local struct graph graph;
static _Thread_local struct graph_exec *exec;

static const struct function {
  const char *symbol;
  void *linked;
  // What cuGetProcAddress is asked, to give this function.
  const char *name;
  int version;
  uint64_t flags;
} functions[] = {
  {"cuGraphInstantiateWithFlags", cuGraphInstantiateWithFlags, "cuGraphInstantiateWithFlags", 12000, 0},
  {"cuGraphInstantiate", cuGraphInstantiate, "cuGraphInstantiate", 10000, 0},
  {"cuGraphInstantiate_v2", cuGraphInstantiate_v2, "cuGraphInstantiate", 11000, 0},
  {"cuGraphInstantiateWithParams", cuGraphInstantiateWithParams, "cuGraphInstantiateWithParams", 12000, 0},
  {"cuGraphInstantiateWithParams_ptsz", cuGraphInstantiateWithParams_ptsz, "cuGraphInstantiateWithParams", 12000, 2},
  {"cuGraphExecUpdate", cuGraphExecUpdate, "cuGraphExecUpdate", 10020, 0},
  {"cuGraphExecUpdate_v2", cuGraphExecUpdate_v2, "cuGraphExecUpdate", 12000, 0},
};

static void *resolve(const char *route, const struct function *f) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *address = NULL;
  if (!*route || !strcmp(route, "link")) return f->linked;
  if (!strcmp(route, "dlsym")) return dlsym(driver, f->symbol);
  if (!strcmp(route, "default")) return dlsym(RTLD_DEFAULT, f->symbol);
  if (!strcmp(route, "proc1")) cuGetProcAddress(f->name, &address, f->version, f->flags);
  if (!strcmp(route, "proc")) cuGetProcAddress_v2(f->name, &address, f->version, f->flags, NULL);
  if (!strcmp(route, "runtime")) {
    __typeof__(cuGetProcAddress_v2) *get = dlsym(driver, "cuGetProcAddress_v2");
    get("cuGetProcAddress", &address, 12000, 0, NULL);
    get = address;
    get(f->name, &address, f->version, f->flags, NULL);
  }
  return address;
}

static void build(char **a) {
  size_t i = 0;
  while (*a[1] && strcmp(functions[i].symbol, a[1])) {
    if (++i == COUNT(functions)) fail("there is no graph function %s", a[1]);
  }
  void *f = resolve(a[0], &functions[i]);
  if (!f) fail("%s was not found by the route %s", functions[i].symbol, a[0]);
  int result;
  // The driver checks the arguments that it has no other use for.
  switch (i) {
  case 0: result = ((__typeof__(cuGraphInstantiateWithFlags) *)f)(&exec, &graph, 1); break;
  case 1:
  case 2: result = ((__typeof__(cuGraphInstantiate) *)f)(&exec, &graph, (void *)&graph, (void *)&exec, 5); break;
  case 3: result = ((__typeof__(cuGraphInstantiateWithParams) *)f)(&exec, &graph, &graph); break;
  case 4: result = ((__typeof__(cuGraphInstantiateWithParams) *)f)(&exec, &graph, &exec); break;
  case 5: result = ((__typeof__(cuGraphExecUpdate) *)f)(exec, &graph, (void *)&graph, (void *)exec); break;
  default: result = ((__typeof__(cuGraphExecUpdate_v2) *)f)(exec, &graph, &graph);
  }
  if (result != CU_OK) fail("%s gave %d", functions[i].symbol, result);
}

static void capture(char **a) {
  graph = (struct graph){.kernels = (unsigned)atoi(a[0]), .duration = (uint64_t)atoll(a[1])};
  if (graph.kernels > COUNT(graph.names)) fail("a graph has at most %zu kernels", COUNT(graph.names));
  for (unsigned i = 0; i < graph.kernels; i++) graph.names[i] = kernel_name(i % 2 ? "odd_node" : "even_node");
}

static void replay(char **a) {
  (void)a;
  if (cuGraphLaunch(exec, (void *)(uintptr_t)stream) != CU_OK) fail("cuGraphLaunch failed");
}

static void prepared(char **a) {
  (void)a;
  set_reply("%d", exec->prepared);
}

static void spare(char **a) {
  (void)a;
  set_reply("%ld", (long)standin_driver.spare_buffers);
}

const struct command graph_commands[] = {
  {"capture", capture}, // KERNELS TIME: the kernels are even_node and odd_node in turn, and each takes TIME
  {"build", build},     // [ROUTE [FUNCTION]]: instantiates or updates the graph
  {"replay", replay},
  {"prepared", prepared}, // replies 1 if the graph can be replayed under GRAPH_TRACE
  {"spare", spare},       // replies how much of the GPU memory that CUPTI began with has not leaked, in buffers
  {0},
};
