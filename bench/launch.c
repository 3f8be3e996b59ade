// Workloads that need only cc and the NVIDIA driver: cc -O2 -o launch launch.c -ldl
//
// It speaks the protocol of workloads/pacing.py, so that gpu.py can drive it.
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <inttypes.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: launch [count N]       N one-block kernels on one stream (300000)\n"
    "       launch timed           time as many launches as each line of stdin asks for\n"
    "       launch spin SECONDS    one kernel that spins that long, between short ones\n"
    "       launch queue N DEPTH   N kernels of 100 ms, with at most DEPTH in flight\n";

static const char ptx[] = ".version 6.0\n"
                          ".target sm_60\n"
                          ".address_size 64\n"
                          ".visible .entry tick() { ret; }\n"
                          ".visible .entry farewell() { ret; }\n"
                          ".visible .entry spin(.param .u64 ns) {\n"
                          "  .reg .u64 %now, %until;\n"
                          "  .reg .pred %early;\n"
                          "  ld.param.u64 %until, [ns];\n"
                          "  mov.u64 %now, %globaltimer;\n"
                          "  add.u64 %until, %until, %now;\n"
                          "again:\n"
                          "  mov.u64 %now, %globaltimer;\n"
                          "  setp.lt.u64 %early, %now, %until;\n"
                          "  @%early bra again;\n"
                          "  ret;\n"
                          "}\n";

enum { SECOND = 1000000000, QUEUED_NS = SECOND / 10, STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2 };

static struct {
    int (*cuInit)(unsigned);
    int (*cuDeviceGet)(int *, int);
    int (*cuDevicePrimaryCtxRetain)(void **, int);
    int (*cuCtxSetCurrent)(void *);
    int (*cuModuleLoadData)(void **, const void *);
    int (*cuModuleGetFunction)(void **, void *, const char *);
    int (*cuStreamCreate)(void **, unsigned);
    int (*cuStreamSynchronize)(void *);
    int (*cuEventCreate)(void **, unsigned);
    int (*cuEventRecord)(void *, void *);
    int (*cuEventSynchronize)(void *);
    int (*cuLaunchKernel)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                          void **, void **);
} driver;

static void *library, *stream, *tick, *farewell, *spin;

static void *found(void *handle) {
    if (!handle) {
        fprintf(stderr, "launch: no usable NVIDIA driver: %s\n", dlerror());
        exit(1);
    }
    return handle;
}

static void check(const char *call, int result) {
    if (result) {
        fprintf(stderr, "launch: %s gave CUDA error %d\n", call, result);
        exit(1);
    }
}

// Symbols are looked up on first use, so the timed loop pays for one branch.
#define CU(name, ...)                                                                                                  \
    do {                                                                                                               \
        if (!driver.name)                                                                                              \
            *(void **)&driver.name = found(dlsym(library, #name));                                                     \
        check(#name, driver.name(__VA_ARGS__));                                                                        \
    } while (0)

static void set_up(void) {
    int device;
    void *context, *module;
    library = found(dlopen("libcuda.so.1", RTLD_NOW));
    CU(cuInit, 0);
    CU(cuDeviceGet, &device, 0);
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxSetCurrent, context);
    CU(cuModuleLoadData, &module, ptx);
    CU(cuModuleGetFunction, &tick, module, "tick");
    CU(cuModuleGetFunction, &farewell, module, "farewell");
    CU(cuModuleGetFunction, &spin, module, "spin");
    CU(cuStreamCreate, &stream, STREAM_NON_BLOCKING);
}

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (int64_t)t.tv_sec * SECOND + t.tv_nsec;
}

static void launch(void *kernel, long count, void **arguments) {
    for (long i = 0; i < count; i++)
        CU(cuLaunchKernel, kernel, 1, 1, 1, 32, 1, 1, 0, stream, arguments, NULL);
}

static void launch_spin(uint64_t ns) { launch(spin, 1, (void *[]){&ns}); }

static void synchronize(void) { CU(cuStreamSynchronize, stream); }

static void say(const char *key, int64_t value) {
    if (!getenv("BENCH_PACED"))
        return;
    printf("@ {\"%s\": %" PRId64 "}\n", key, value);
    fflush(stdout);
}

static void await_turn(void) {
    char line[32];
    say("pid", getpid());
    if (getenv("BENCH_PACED") && !fgets(line, sizeof line, stdin))
        exit(1);
}

// The last kernel has a name of its own, so that its loss at exit would show.
static void run_count(long count) {
    launch(tick, count, NULL);
    launch(farewell, 1, NULL);
    synchronize();
    say("tick", count);
    say("farewell", 1);
}

static void run_timed(void) {
    char line[32];
    while (fgets(line, sizeof line, stdin)) {
        long count = atol(line);
        launch(tick, count / 10, NULL);
        synchronize();
        int64_t start = now();
        launch(tick, count, NULL);
        synchronize();
        say("ns", now() - start);
    }
}

static void run_spin(long seconds) {
    launch(tick, 100, NULL);
    int64_t start = now();
    launch_spin((uint64_t)seconds * SECOND);
    synchronize();
    say("spin_ns", now() - start);
    launch(farewell, 100, NULL);
    synchronize();
}

static void run_queue(long count, long depth) {
    void **finished = calloc((size_t)count, sizeof *finished);
    if (!finished) {
        perror("launch");
        exit(1);
    }
    for (long i = 0; i < count; i++) {
        if (i >= depth)
            CU(cuEventSynchronize, finished[i - depth]);
        launch_spin(QUEUED_NS);
        if (i == 0)
            say("started_ns", now());
        CU(cuEventCreate, &finished[i], EVENT_DISABLE_TIMING);
        CU(cuEventRecord, finished[i], stream);
    }
    synchronize();
    free(finished);
    say("spin", count);
    say("each_ns", QUEUED_NS);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "count";
    long amount = argc > 2 ? atol(argv[2]) : 0, depth = argc > 3 ? atol(argv[3]) : 0;
    int counts = !strcmp(mode, "count") && (argc < 3 || amount > 0), times = !strcmp(mode, "timed");
    int spins = !strcmp(mode, "spin") && amount > 0, queues = !strcmp(mode, "queue") && amount > 0 && depth > 0;
    if (!counts && !times && !spins && !queues) {
        fputs(usage, stderr);
        return 2;
    }
    set_up();
    await_turn();
    if (counts)
        run_count(amount ? amount : 300000);
    else if (times)
        run_timed();
    else if (spins)
        run_spin(amount);
    else
        run_queue(amount, depth);
    return 0;
}
