// Package browsertest tests, in Chromium, the page that "gpuspan report --html" writes. It is a module of its own, so
// that the product does not depend on a browser driver. The tests need chromium on PATH.
package browsertest
