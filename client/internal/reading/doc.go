// Package reading has the rules of a Reader: which message the program gets next, what a
// commit may cover, and when a lane's hooks run. It does no I/O and reads no clock. Its user must
//
//  1. connect as Clean says, and tell it of each CONNACK and each lost connection,
//  2. pass on the SUBACK, deliveries, notices and confirmations in the order in which they came,
//  3. send what NextSubscribe, Receipts and NextRequest give, in that order, and
//  4. run what NextHook gives, one at a time, and report each to HookDone or StartFailed.
//
// # Messages
//
// Each transition is given as state | event → next state. A message is known by its position
// and lane on any connection, and by its serial on one.
//
//   - new | delivered → buffered; wanted if the start hook's token covers it; dropped if its lane is
//     stopping
//   - handed, wanted or asked | delivered again → the same, under its new serial
//   - buffered | read, once its lane has started → handed; its PUBACK makes room
//   - buffered | the connection ends, or its lane stops → abandoned; it comes again
//   - handed | Commit → wanted; abandoned if its lane is released
//   - abandoned | Commit, and its lane is held again → wanted
//   - wanted | no request is under way → asked, in ranges merged with all else that is wanted
//   - asked | that request's confirmation → committed
//   - asked | any other confirmation → asked
//   - asked | the connection ends → wanted
//   - wanted or asked | its lane is granted anew → wanted, by position
//   - handed | its lane is granted anew → handed; with hooks, abandoned, and it comes again
//   - handed, wanted or asked | its lane is gone → abandoned; a commit fails with MovedError
//
// # Grants
//
//   - none | a notice lists it → starting
//   - starting | the start hook returns → active
//   - starting, its hook not begun | a notice says stop, or Close → stopped, with no hook
//   - starting or active | a notice says stop, or Close → stopping
//   - stopping | the stop hook returns → stopped
//   - stopped | all commits are on their way → released
//   - any | a notice leaves it out or has a new number; or its connection has ended, and the next has a
//     notice or a confirmation → ended; a stop hook that is still owed runs as lost
package reading
