// Turns CUPTI's timestamps into wall time. They are wall time already, except under WSL, and once another client has
// given CUPTI a clock: torch.profiler gives it the CPU's cycle counter, and that cannot be undone.
#pragma once

#include <stdint.h>

// Compares the clocks. Call it, and the next, with the ring locked.
void timebase_calibrate(void);

// Zero, which means "not collected", stays zero.
int64_t timebase_to_wall(uint64_t timestamp);
