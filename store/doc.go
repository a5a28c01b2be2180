// Package store is BraidMQ's replicated state: the cluster log, each topic's
// record and refs, the origins and the sessions. It knows neither Raft nor MQTT
// packets. It serves the other packages of this module, and speaks in their
// internal types; programs embed package node.
//
// Its user must
//
//  1. call Apply for each commit in order, from one goroutine,
//  2. keep every commit that it has applied until a later Flush has returned, and
//  3. after Open, apply again the commits above Head.
//
// The store has no write-ahead log of its own. A crash takes it back to its last
// flush, and since apply is deterministic, those commits give the same state again.
//
// A write that finds the disk full waits for space. Any other failed write, and any
// failed sync, stops the store for good. Trouble tells of both, and of damage.
package store
