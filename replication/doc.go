// Package replication braids each node's own log into the cluster's. It serves package node, and
// uses this module's internal types; programs embed package node.
//
// Its user must
//
//  1. Open it, with a store that nothing else applies to,
//  2. call Run once, with an Observer and a Site that never block,
//  3. stop appending, and then end Run's context, and
//  4. Close it before the store.
//
// # The way of a write
//
// Start at write.go, which has the first step and the last. The others are in packages under internal.
//
//  1. AppendFor adds the entry to the node's origin log (originlog).
//  2. The shipper sends batches of that log to the leader (shipper, over forward).
//  3. The leader packs the batches of all nodes into a commit, and proposes it (consensus/propose.go).
//  4. Raft replicates the commit (raftnet, raftlog), and each node applies it to its store (consensus/fsm.go).
//  5. writer.applied tells the origin log, which acknowledges the entry, and then the Observer.
//
// Under local acknowledgement the origin log is on disk, and a publish is acknowledged after step 1.
// A node that is cut off then goes on as an island (island.go).
//
// Run (run.go) starts all background work. Each other file has one such job.
package replication
