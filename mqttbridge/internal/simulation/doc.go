// Package simulation has only tests. They run two or three nodes and their devices from a
// seed, under faults, then heal them, and check the promises at every step and at the end.
// docs/testing.md says how to run more seeds, or to repeat one.
//
// These parts are the product's own: the store with its rules, flushes and snapshots, on a file
// system in memory; the clock, the origin log and the shipper; the hub; and the session with
// its reads. Two parts are simulated: Raft, by one log that never fails (leader_test.go), and
// package conn, whose goroutines race by design (connect_test.go and serve_test.go). Islands,
// --ack local, retention and clients that commit are left out.
//
// One goroutine makes every choice, from one source, in a synctest bubble. The shippers and the
// stores have goroutines too. Whatever wakes one is followed by synctest.Wait, so that none of
// them ever has two things to choose between, and a seed repeats exactly. Start at simulate, in world_test.go.
package simulation
