// The emergency switch, as files. They work with no agent alive.
//
// One is `paused` in the socket's folder, and the other is named by GPUSPAN_PAUSE_FILE. A line `all` pauses every
// process, and a line NAME=value those that started with that variable. A missing or empty file pauses none.
#pragma once

#include <stdbool.h>

// The first call reads the environment, so make it at start.
bool paused_by_file(void);
