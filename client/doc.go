// Package client writes to and reads from a BraidMQ cluster over MQTT 5. It loses no message when a node
// fails, or when the program itself does.
//
// A [Writer] numbers its messages, so the cluster logs each one once however often it has to be sent. A
// [Reader] delivers every message, and the cluster keeps a message for it until the program commits that
// message, in any order and at its own pace. Both fail over between the nodes of a [Cluster]. Both need a
// quorum, so a node that is cut off as an island refuses them.
//
// # Errors
//
// A failure that another attempt may cure is logged and retried. A method returns an error in three cases:
//
//   - An argument is invalid, or the context has ended. The Writer or Reader remains usable.
//   - The error is a [MovedError] or a [LostError]. The Reader remains usable.
//   - The error is fatal. The Writer or Reader has ended, and returns that error for all unfinished work.
package client
