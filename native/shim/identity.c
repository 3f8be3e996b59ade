#include "shim/identity.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "shared/clock.h"
#include "shared/link.h"
#include "shared/settings.h"

static const char *const shared_variables[] = {
    "RANK",         "OMPI_COMM_WORLD_RANK", "PMI_RANK",     "SLURM_PROCID",
    "WORLD_SIZE",   "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",     "SLURM_NTASKS",
    "GPUSPAN_JOB",  "SLURM_JOB_ID",         "RAY_JOB_ID",   "TORCHELASTIC_RUN_ID",
    "TRACEPARENT",  "OTEL_SERVICE_NAME",    "OTEL_RESOURCE_ATTRIBUTES",
};

void identity_describe(struct gpuspan_identity *identity, const char *tracer) {
  identity->started = wall_now();
  // Should there be no randomness, the time and the pid still tell processes apart.
  int64_t fallback[2] = {identity->started, getpid()};
  memcpy(identity->id, fallback, sizeof identity->id);
  ssize_t ignored = getrandom(identity->id, sizeof identity->id, GRND_NONBLOCK);
  (void)ignored;

  snprintf(identity->tracer, sizeof identity->tracer, "%s", tracer);
  // Programs that set their title write arguments into this string.
  const char *command = program_invocation_short_name;
  snprintf(identity->command, sizeof identity->command, "%.*s", (int)strcspn(command, " "), command);
  gethostname(identity->host, sizeof identity->host - 1);

  size_t used = 0;
  for (size_t i = 0; i < COUNT(shared_variables); i++) {
    const char *name = shared_variables[i], *value = setting(name);
    size_t size = strlen(name) + strlen(value) + sizeof "=";
    if (!value[0] || size >= sizeof identity->environment - used) continue;
    snprintf(identity->environment + used, size, "%s=%s", name, value);
    used += size;
  }
}
