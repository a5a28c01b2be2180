// Package reading is the state machine of a Reader. It decides which message the program gets next, which messages a
// commit covers, and when a lane's hooks run. It does no I/O and reads no clock. Start reading at Machine.Deliver,
// Machine.Read and Machine.Commit; grants.go is about groups and hooks. The caller must
//
//  1. connect as CleanStart says, and report each CONNACK and each lost connection,
//  2. pass on the SUBACK, deliveries, notices and confirmations in the order in which they arrived,
//  3. send what NextSubscribe, TakePubacks and NextRequest return, in that order, and
//  4. run the hooks that NextHook returns, one at a time, and report each to HookDone or StartFailed.
//
// # Messages
//
// Each line reads: state | event → next state. A message is identified by its position and lane across connections,
// and by its serial on one connection. "Queued" and "sent" describe the message's commit. A commit request is a
// PUBLISH, and its PUBACK is the confirmation.
//
//   - new | delivered → buffered; queued if the start hook's token covers it; dropped if its lane is stopping
//   - handed out, queued or sent | delivered again → unchanged, under its new serial
//   - buffered | read, once its lane has started → handed out; its PUBACK lets the node send more
//   - buffered | the connection ends, or its lane stops → abandoned; it will be delivered again
//   - handed out | Commit → queued; abandoned if its lane is released
//   - abandoned | Commit, and its lane is held again → queued
//   - queued | no request is in flight → sent, merged into ranges with all other queued commits
//   - sent | that request's confirmation → committed
//   - sent | any other confirmation → sent
//   - sent | the connection ends → queued
//   - queued or sent | its lane is granted again → queued, to be sent by position
//   - handed out | its lane is granted again → handed out; with hooks, abandoned, and it will be delivered again
//   - handed out, queued or sent | its lane has moved away → abandoned; a commit fails with MovedError
//
// # Grants
//
//   - none | a notice lists it → starting
//   - starting | the start hook returns → active
//   - starting, its hook not begun | a notice says stop, or Close → stopped, with no hook
//   - starting or active | a notice says stop, or Close → stopping
//   - stopping | the stop hook returns → stopped
//   - stopped | all queued commits are sent → released
//   - any | a notice omits it or has a new number for its lane; or its connection has ended, and the next connection
//     receives a notice or a confirmation → ended; a stop hook that has yet to run is told that the grant is lost
package reading
