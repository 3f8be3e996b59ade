#include "shared/settings.h"

#include <stdlib.h>
#include <string.h>

#include "shared/clock.h"

const char *setting(const char *name) {
  const char *value = getenv(name);
  return value ? value : "";
}

int64_t duration_setting(const char *name, int64_t fallback) {
  // strtod would follow the workload's locale.
  const char *text = setting(name);
  double number = 0, place = 1;
  for (; *text >= '0' && *text <= '9'; text++) number = number * 10 + (*text - '0');
  if (*text == '.') {
    for (text++; *text >= '0' && *text <= '9'; text++) number += (place /= 10) * (*text - '0');
  }
  int64_t unit = !strcmp(text, "ms") ? MILLISECOND : !strcmp(text, "s") ? SECOND : !strcmp(text, "m") ? 60 * SECOND : 0;
  double ns = number * (double)unit;
  return ns >= MILLISECOND && ns < 1e18 ? (int64_t)ns : fallback;
}

bool disabled_by_setting(void) {
  const char *value = setting("GPUSPAN_DISABLE");
  return value[0] != '\0' && strcmp(value, "0") != 0 && strcmp(value, "false") != 0;
}
