#pragma once

#include <stddef.h>
#include <stdint.h>

// FNV-1a.
static inline uint32_t hash_text(const char *text, size_t length) {
  uint32_t hash = 2166136261u;
  for (size_t i = 0; i < length; i++) hash = (hash ^ (uint8_t)text[i]) * 16777619u;
  return hash;
}

static inline uint32_t hash_address(const void *address, int bits) {
  return (uint32_t)((uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits));
}
