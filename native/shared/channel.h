// The connection to the agent. Nothing here blocks.
#pragma once

// Connects and says hello, with the ring, or with a reason when ring_fd is -1. Returns the socket, or -1.
int channel_open(int ring_fd, const char *declined);

// Moves a descriptor off 0 to 2, where a workload that closed those would print into it. Returns the new one, or -1.
int above_stdio(int fd);
