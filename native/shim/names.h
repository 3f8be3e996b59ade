// The ring's table of names.
#pragma once

#include "shared/protocol.h"

// See ring_name. Not safe for concurrent use.
uint32_t names_intern(struct gpuspan_ring *ring, const char *name);
