// Package replication braids each node's own log into the cluster's. An appended
// entry goes to the node's origin log, is shipped to the Raft leader in a batch,
// and is applied to every node's store. The package serves package node, and
// speaks in this module's internal types; programs embed package node.
//
// Its user must
//
//  1. Open it, with a store that nothing else applies to,
//  2. call Run once, with an Observer and a Site that never block,
//  3. stop appending, and then end Run's context, and
//  4. Close it before the store.
package replication
