#pragma once

#include <stddef.h>
#include <stdint.h>

// FNV-1a.
static inline uint32_t hash_text(const char *text, size_t length) {
  uint32_t hash = 2166136261u;
  for (size_t i = 0; i < length; i++) hash = (hash ^ (uint8_t)text[i]) * 16777619u;
  return hash;
}
