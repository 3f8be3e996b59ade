#include "cupti/timebase.h"

#include <stdlib.h>

#include "cupti/vendor.h"
#include "shared/clock.h"

#define DAY (86400 * SECOND)

struct reading {
  int64_t theirs, wall, steady;
};

static uint64_t (*their_clock)(void);
static bool is_wall = true;
static struct reading first, latest;
static double ns_per_tick = 1;

static uint64_t default_clock(void) {
  uint64_t timestamp = 0;
  cuptiGetTimestamp(&timestamp);
  return timestamp;
}

// The quickest of a few tries is the one that was not interrupted.
static struct reading read_clocks(void) {
  struct reading best = {0};
  int64_t quickest = INT64_MAX;
  for (int try = 0; try < 3; try++) {
    int64_t before = steady_now(), theirs = (int64_t)their_clock(), wall = wall_now(), after = steady_now();
    if (after - before >= quickest) continue;
    quickest = after - before;
    best = (struct reading){theirs, wall, before};
  }
  return best;
}

void timebase_calibrate(void) {
  uint64_t (*clock)(void) = front->rival->clock;
  if (!clock) clock = default_clock;
  if (clock != their_clock) {
    their_clock = clock;
    first = read_clocks();
    is_wall = first.theirs == 0 || llabs(first.theirs - first.wall) < SECOND;
    ns_per_tick = 1;
  }
  if (is_wall) return;
  latest = read_clocks();
  if (clock != default_clock && latest.theirs > first.theirs) {
    ns_per_tick = (double)(latest.steady - first.steady) / (double)(latest.theirs - first.theirs);
  }
}

int64_t timebase_to_wall(uint64_t timestamp) {
  int64_t ticks = (int64_t)timestamp;
  // After a change of clock, CUPTI still stamps a few records with its own.
  if (is_wall || ticks <= 0 || llabs(ticks - latest.wall) < DAY) return ticks;
  return latest.wall + (int64_t)((double)(ticks - latest.theirs) * ns_per_tick);
}
