#include "shim/names.h"

#include <string.h>

#include "shared/hash.h"

enum { SLOTS = 2 * GPUSPAN_MAX_NAMES, RECENT_BITS = 12, LONGEST_NAME = 32 << 10 };

// Name i is at offsets[i] in the ring, and ends before offsets[i + 1].
static uint32_t offsets[GPUSPAN_MAX_NAMES + 1];
static uint32_t count = 1;
static uint16_t by_text[SLOTS];
// A guess only, since an address is reused after its module unloads. Comparing text is still faster than hashing it.
static uint16_t by_address[1 << RECENT_BITS];

static int is_name(const struct gpuspan_ring *ring, uint32_t index, const char *name, size_t length) {
  return offsets[index + 1] - offsets[index] == length + 1 && memcmp(ring->names + offsets[index], name, length) == 0;
}

static uint32_t add(struct gpuspan_ring *ring, const char *name, size_t length) {
  uint32_t at = offsets[count];
  if (count == GPUSPAN_MAX_NAMES || length >= GPUSPAN_NAME_BYTES - at) return 0;
  memcpy(ring->names + at, name, length);
  offsets[count + 1] = at + (uint32_t)length + 1;
  ring->name_bytes = offsets[count + 1];
  return count++;
}

uint32_t names_intern(struct gpuspan_ring *ring, const char *name) {
  if (!name || !name[0]) return 0;
  size_t length = strnlen(name, LONGEST_NAME);
  uint16_t *guess = &by_address[hash_address(name, RECENT_BITS)];
  if (is_name(ring, *guess, name, length)) return *guess;

  uint32_t slot = hash_text(name, length) % SLOTS;
  while (by_text[slot] && !is_name(ring, by_text[slot], name, length)) slot = (slot + 1) % SLOTS;
  if (!by_text[slot]) by_text[slot] = (uint16_t)add(ring, name, length);
  return *guess = by_text[slot];
}
