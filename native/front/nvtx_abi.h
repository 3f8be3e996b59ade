// The part of NVTX's injection ABI that we use. native/abicheck holds it against the vendor's headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { NVTX_ABI_CALLBACKS_TABLE = 1, NVTX_ABI_CORE_MODULE = 1, NVTX_ABI_CORE2_MODULE = 5 };

enum {
  NVTX_ABI_RangeStartEx = 4,
  NVTX_ABI_RangeStartA,
  NVTX_ABI_RangeStartW,
  NVTX_ABI_RangeEnd,
  NVTX_ABI_RangePushEx,
  NVTX_ABI_RangePushA,
  NVTX_ABI_RangePushW,
  NVTX_ABI_RangePop,
};

enum {
  NVTX_ABI_DomainRangeStartEx = 2,
  NVTX_ABI_DomainRangeEnd,
  NVTX_ABI_DomainRangePushEx,
  NVTX_ABI_DomainRangePop,
  NVTX_ABI_DomainRegisterStringA = 10,
  NVTX_ABI_DomainRegisterStringW,
  NVTX_ABI_DomainCreateA,
  NVTX_ABI_DomainCreateW,
};

enum { NVTX_ABI_MESSAGE_ASCII = 1, NVTX_ABI_MESSAGE_UNICODE, NVTX_ABI_MESSAGE_REGISTERED };

struct nvtx_abi_attributes {
  uint16_t version;
  uint16_t size;
  uint8_t unused[28];
  int32_t messageType;
  const void *message;
};

typedef void (*nvtx_abi_function)(void);

struct nvtx_abi_callbacks {
  size_t struct_size;
  // Gives the module's table: for each id up to and including *last, where NVTX keeps that function.
  int (*GetModuleFunctionTable)(int module, nvtx_abi_function ***table, unsigned *last);
};
