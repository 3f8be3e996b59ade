// Decides when graph replays are traced kernel by kernel, and when as a whole (CUPTI's GRAPH_TRACE).
//
// Replaying, with GRAPH_TRACE on, a graph that was instantiated while it was off crashes the workload. So it is on
// during every instantiation, and otherwise only as long as the front has seen them all.
#pragma once

#include <stdbool.h>

#include "shared/protocol.h"

void graphs_configure(void);

// Reports whether GRAPH_TRACE was allowed at the start.
bool graphs_may_switch(void);

// Says whether it is our turn with CUPTI.
void graphs_trace(bool on);

// Counts a record of GPU work. Call it with the ring locked.
void graphs_note(const struct gpuspan_record *record);

// Call this at each flush, saying whether another client has been tracing, which spends the pool out of our sight.
void graphs_count_unseen(bool traced);

// Call this after each flush of ours.
void graphs_follow_rate(int64_t now);

// Opens and closes the windows in which we look inside. Returns when it next must run.
int64_t graphs_attend(int64_t now);

void graphs_before_instantiation(void);
void graphs_after_instantiation(void);
