// Who this process is. No argument leaves it, and no variable but those listed in identity.c.
#pragma once

#include "shared/protocol.h"

// Fills in an identity that starts out zeroed.
void identity_describe(struct gpuspan_identity *identity, const char *tracer);
