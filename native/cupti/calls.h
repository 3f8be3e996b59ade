// The driver calls that we time: launches, copies, waits and allocations.
#pragma once

#include <stdbool.h>
#include <stdint.h>

void calls_trace(bool on);

// Returns the gpuspan_call with this CUPTI callback id, or -1.
int calls_type(uint32_t id);
