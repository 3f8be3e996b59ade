// The part of NVTX's ABI that the workload uses. native/abicheck compares it with the real headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { TABLE_CALLBACKS = 1, TABLE_VERSION = 3, MODULE_CORE = 1, MODULE_CORE2 = 5, MODULES = 7, FUNCTIONS = 16 };
enum { RangeStartA = 5, RangeEnd = 7, RangePushEx = 8, RangePushA = 9, RangePushW = 10, RangePop = 11 };
enum { DomainRangePushEx = 4, DomainRangePop = 5, DomainRegisterStringA = 10, DomainCreateA = 12 };
enum { MESSAGE_ASCII = 1, MESSAGE_REGISTERED = 3 };

struct event_attributes {
  uint16_t version, size;
  uint32_t unused1[5];
  uint64_t unused2;
  int32_t messageType;
  const void *message;
};

struct callbacks_table {
  size_t struct_size;
  int (*GetModuleFunctionTable)(int module, void ****table, unsigned *size);
};

struct version_table {
  size_t struct_size;
  uint32_t version, unused;
  void (*SetInjectionNvtxVersion)(uint32_t version);
};
