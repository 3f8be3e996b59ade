#include "shared/pause.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shared/link.h"
#include "shared/settings.h"

enum { LARGEST_FILE = 16 << 10 };

static char paths[2][PATH_MAX];
// A copy of the environment, since later calls would race with the workload's setenv.
static char **variables;

static void read_settings(void) {
  const char *socket = setting("GPUSPAN_SOCKET"), *slash = strrchr(socket, '/');
  if (socket[0] == '/') snprintf(paths[0], PATH_MAX, "%.*s/paused", (int)(slash - socket), socket);
  snprintf(paths[1], PATH_MAX, "%s", setting("GPUSPAN_PAUSE_FILE"));
  size_t count = 0;
  while (environ && environ[count] && (paths[0][0] || paths[1][0])) count++;
  variables = calloc(count + 1, sizeof *variables);
  for (size_t i = 0; variables && i < count && (variables[i] = strdup(environ[i]));) i++;
}

static bool names_us(const char *line) {
  for (char **variable = variables; variable && *variable; variable++) {
    if (strcmp(*variable, line) == 0) return true;
  }
  return strcmp(line, "all") == 0;
}

static bool pauses_us(const char *path) {
  int fd = path[0] ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
  if (fd < 0) return false;
  char text[LARGEST_FILE + 1];
  ssize_t length = read(fd, text, LARGEST_FILE);
  close(fd);
  text[length > 0 ? length : 0] = '\0';
  char *rest = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
  for (char *line; (line = strsep(&rest, "\r\n"));) {
    line += strspn(line, " \t");
    for (size_t end = strlen(line); end > 0 && strchr(" \t", line[end - 1]);) line[--end] = '\0';
    if (line[0] && names_us(line)) return true;
  }
  return false;
}

bool paused_by_file(void) {
  static bool configured;
  if (!configured) read_settings();
  configured = true;
  for (size_t i = 0; i < COUNT(paths); i++) {
    if (pauses_us(paths[i])) return true;
  }
  return false;
}
