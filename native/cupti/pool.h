// CUPTI's pool of GPU memory, in which kernels leave their times.
//
// A graph that was instantiated with GRAPH_TRACE on, and is replayed with it off, takes one slot that CUPTI never frees,
// and with it the whole buffer. When the pool runs out, kernel records stop without a word and a whole replay crashes.
// So buffers are small, a fixed number is allocated with the context, and we count how many we have spent.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
  POOL_SLOTS_PER_BUFFER = 2000,
  // What may be spent on tracing graphs kernel by kernel all the time, and then on windows.
  POOL_FOR_EXACT_TRACING = 128,
  POOL_FOR_WINDOWS = 176,
  // Other profilers, and graphs that can no longer be switched, spend on. Here we stop tracing, well short of the limit.
  POOL_LAST_BUFFER = 3072,
};

// Call it before tracing starts. `leaks` says whether graphs will be instantiated with GRAPH_TRACE on.
void pool_configure(bool leaks);

// Counts slots in the order of their use, and whether a leaked one is among them. Call it with the ring locked.
void pool_note(uint64_t slots, bool leaked);

// Returns how many buffers can no longer be used.
uint64_t pool_spent(void);
