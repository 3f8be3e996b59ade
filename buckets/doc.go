// Package buckets turns activity records into aggregates: it splits each GPU's time into states, and sums work by
// kernel, graph, range and step. It does no I/O and has no clock; time moves only with the records.
//
// Records come late and unordered, and an exported counter cannot go back. So they wait until a watermark says that
// all work before some moment has come. That time is then sealed: its records are swept once, in order of start.
package buckets
