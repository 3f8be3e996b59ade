// Copies CUPTI's records into the ring.
#pragma once

#include <stdbool.h>

#include "cupti/abi.h"

abi_complete_buffer records_receive;

// Gets every buffer back. Work that has not finished is sent as unfinished, since CUPTI will not report it again.
// `overdue` is how long we have waited for it, or zero when the flush is for another reason.
void records_force_flush(int64_t overdue);

// Reports whether a forced flush found unfinished work, and none has finished since.
bool records_await_progress(void);
