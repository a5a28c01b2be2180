// Package client writes to and reads from a BraidMQ cluster over MQTT 5, through the loss of
// nodes and of the program itself.
//
// A [Writer] numbers its messages, so each is logged once however often it has to be sent. A
// [Reader] hands out messages until the program commits them, in any order and at its own
// pace, and skips none. Both fail over between the nodes of a [Cluster], and both need a
// quorum: a node that is an island turns them away.
//
// Whatever another try may cure is retried, and only logged. An error from a method is about
// its arguments or its context, or is a [MovedError] or a [LostError], or else is fatal: the
// Writer or Reader has ended, and returns that error for whatever it had not finished.
package client
