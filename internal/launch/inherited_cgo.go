package launch

/*
#include <signal.h>
#include <stdint.h>

static uint64_t ignored, blocked;

// Constructors run before Go's runtime replaces the handlers and the mask.
__attribute__((constructor)) static void remember_signals(void) {
	sigset_t mask;
	sigprocmask(SIG_BLOCK, 0, &mask);
	for (int s = 1; s <= 64; s++) {
		struct sigaction action;
		if (sigaction(s, 0, &action) == 0 && action.sa_handler == SIG_IGN) ignored |= 1ull << (s - 1);
		if (sigismember(&mask, s) == 1) blocked |= 1ull << (s - 1);
	}
}

static uint64_t ignored_signals(void) { return ignored; }
static uint64_t blocked_signals(void) { return blocked; }
*/
import "C"

// inheritedSignals returns the signals that were ignored and blocked when this process began.
func inheritedSignals() (ignored, blocked signalSet) {
	return signalSet(C.ignored_signals()), signalSet(C.blocked_signals())
}
