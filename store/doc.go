// Package store is BraidMQ's replicated state: the cluster log, each topic's record and refs, the origins and the
// sessions. It knows neither Raft nor MQTT packets. It serves the other packages of this module, in their internal
// types; programs embed package node instead.
//
// Message bytes are stored once, in checksummed segment files (internal/messagelog). Everything else is in Pebble
// (internal/kv), in the tables of internal/schema. The Raft log is the write-ahead log of both: changes gather in
// memory, and a flush makes them durable every 5 s or 16 MiB. A crash takes the store back to its last flush, and
// since apply is deterministic, the same commits then give the same state again. So the store's user must
//
//  1. call Apply for each commit in order, from one goroutine,
//  2. keep every commit that it has applied until a later Flush has returned, and
//  3. after Open, apply again the commits above Head.
//
// A write that finds the disk full waits for space. Any other failed write, and any failed sync, stops the store for
// good. Trouble reports both, and damage.
//
// Start with Store, which lists the parts, and then read Apply in engine.go. Its rules are in internal/rules, and the
// queries are in internal/query.
package store
