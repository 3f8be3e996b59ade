// The driver calls that the stand-in libcuda exports under their real names. Each returns a CUresult.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { CU_OK = 0, CU_INVALID_VALUE = 1, CU_NOT_INITIALIZED = 3, CU_INVALID_DEVICE = 101, CU_NOT_FOUND = 500 };

struct graph;
struct graph_exec;

int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetName(char *name, int size, int device);
int cuDeviceGetUuid(unsigned char uuid[16], int device);
int cuDeviceGetUuid_v2(unsigned char uuid[16], int device);
int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status);
int cuGraphInstantiate(struct graph_exec **exec, struct graph *graph, void **error_node, char *log, size_t size);
int cuGraphInstantiate_v2(struct graph_exec **exec, struct graph *graph, void **error_node, char *log, size_t size);
int cuGraphInstantiateWithFlags(struct graph_exec **exec, struct graph *graph, unsigned long long flags);
int cuGraphInstantiateWithParams(struct graph_exec **exec, struct graph *graph, void *params);
int cuGraphInstantiateWithParams_ptsz(struct graph_exec **exec, struct graph *graph, void *params);
int cuGraphExecUpdate(struct graph_exec *exec, struct graph *graph, void **error_node, int *result);
int cuGraphExecUpdate_v2(struct graph_exec *exec, struct graph *graph, void *info);
int cuGraphLaunch(struct graph_exec *exec, void *stream);
