// Named ranges on their way from the workload's threads to the shim's. Nothing here takes a lock, and memory is fixed.
// Events wait here until a shim runs, so ranges opened before CUDA starts count too.
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "front/front.h"
#include "shared/clock.h"
#include "shared/hash.h"

enum { NAME_BITS = 12, NAME_SLOTS = 1 << NAME_BITS, NAME_SIZE = 120, PROBES = 16 };
// Ranges begin only while this much of the queue is free, so that the ends of open ranges always fit.
enum { EVENTS = 1 << 16, END_RESERVE = 1 << 12 };
#define LARGEST_NUMBER (UINT64_MAX >> NAME_BITS)

// Slots 0 and 1 are never filled: no label is zero, and 1 stands for the names that found no room.
enum { OTHER_NAME = 1, FIRST_NAME };
enum { EMPTY, FILLING, FILLED };
static struct {
  _Atomic int state;
  char text[NAME_SIZE];
} names[NAME_SLOTS];

static struct {
  // The event's position plus one, once it has been written.
  _Atomic uint64_t stamp;
  struct range_event event;
} events[EVENTS];
static _Atomic uint64_t head, tail, dropped;

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; }

// Two threads that bring the same new name at once may each give it a slot, which only wastes one.
static uint32_t intern(const char *text, size_t length) {
  uint32_t hash = hash_text(text, length);
  for (uint32_t probe = 0; probe < PROBES; probe++) {
    uint32_t slot = FIRST_NAME + (hash + probe) % (NAME_SLOTS - FIRST_NAME);
    int state = names[slot].state;
    if (state == EMPTY && atomic_compare_exchange_strong(&names[slot].state, &state, FILLING)) {
      memcpy(names[slot].text, text, length);
      names[slot].state = FILLED;
      return slot;
    }
    if (state == FILLED && strcmp(names[slot].text, text) == 0) return slot;
  }
  return OTHER_NAME;
}

// One or two digits after a letter are part of a word, as in "conv2d" or "fp16". All other numbers become '#'.
range_label range_label_of(const char *text) {
  char name[NAME_SIZE];
  size_t length = 0;
  uint64_t first = 0;
  while (*text && length < NAME_SIZE - 3) {
    size_t digits = 0;
    uint64_t number = 0;
    for (; is_digit(text[digits]); digits++) {
      if (number < LARGEST_NUMBER) number = number * 10 + (uint64_t)(text[digits] - '0');
    }
    if (digits > 2 || (digits > 0 && (length == 0 || !is_letter(name[length - 1])))) {
      if (!first) first = number < LARGEST_NUMBER - 1 ? number + 1 : LARGEST_NUMBER;
      name[length++] = '#';
      text += digits;
    } else {
      name[length++] = *text++;
      if (digits == 2) name[length++] = *text++;
    }
  }
  name[length] = '\0';
  return (first == LARGEST_NUMBER ? 0 : first) << NAME_BITS | (length ? intern(name, length) : OTHER_NAME);
}

// The same id that CUPTI gives this thread's launches.
static uint32_t thread_id(void) {
  static _Thread_local uint32_t system_id;
  if (!rival.system_thread_ids) return (uint32_t)pthread_self();
  return system_id ? system_id : (system_id = (uint32_t)syscall(SYS_gettid));
}

// Returns the event's key, or zero when there was no room. A range's key is made from the position of its beginning.
static uint32_t enqueue(struct range_event event, uint64_t limit) {
  uint64_t position = head;
  do {
    if ((int64_t)(position - tail) >= (int64_t)limit) {
      dropped++;
      return 0;
    }
  } while (!atomic_compare_exchange_weak(&head, &position, position + 1));
  event.time = wall_now();
  event.thread = thread_id();
  if (event.name) event.key = (uint32_t)(position % UINT32_MAX) + 1;
  events[position % EVENTS].event = event;
  atomic_store_explicit(&events[position % EVENTS].stamp, position + 1, memory_order_release);
  return event.key;
}

uint32_t range_begin(range_label label) {
  uint32_t slot = label % NAME_SLOTS;
  const char *name = names[slot].state == FILLED ? names[slot].text : "other";
  return enqueue((struct range_event){.name = name, .number = label >> NAME_BITS}, EVENTS - END_RESERVE);
}

void range_end(uint32_t key) {
  if (key) {
    enqueue((struct range_event){.key = key}, EVENTS);
  } else {
    dropped++;
  }
}

bool next_range_event(struct range_event *event) {
  uint64_t position = tail;
  if (events[position % EVENTS].stamp != position + 1) return false;
  *event = events[position % EVENTS].event;
  atomic_store_explicit(&tail, position + 1, memory_order_release);
  return true;
}

uint64_t dropped_range_events(void) { return atomic_exchange(&dropped, 0); }
