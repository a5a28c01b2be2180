// Package writing has the rules of a Writer: which number a message gets, when it counts as
// written, and what is in doubt at the end. It does no I/O and reads no clock. Its user must
//
//  1. tell it of each CONNACK and each lost connection,
//  2. publish whatever Next gives, in that order, and
//  3. pass on each PUBACK.
//
// # Transitions
//
// Each is given as state | event → effect. The known write is the last that the Writer has
// accounted for: that of its last CONNACK or PUBACK.
//
//   - never connected | write → buffer it, with no number unless it is manual
//   - never connected | CONNACK → number the buffer on from the last number; manual numbers up to it
//     are written
//   - has connected | write → buffer it under the next number, or its own
//   - any | write to a full buffer → wait
//   - connected | the window has room → send the next message
//   - connected | the oldest message is too large → end with ErrTooLarge
//   - connected | PUBACK of the oldest message sent → it is written
//   - connected | that PUBACK says that the ACL denies it → end with an error that names the topic; it
//     and all later ones are not written
//   - any | any other PUBACK → nothing
//   - connected | the connection ends → sent messages keep their numbers; connect again, but if
//     displaced only with something to write
//   - disconnected | CONNACK: the last write is the known one → send everything again
//   - disconnected | CONNACK: a higher number, of this instance → messages up to it are written; send
//     the rest again
//   - disconnected | CONNACK: a higher number, of another instance → end with ErrOtherInstance; those
//     sent below it are in doubt
//   - disconnected | CONNACK: number 0, and nothing is in flight → go on with its own numbers
//   - disconnected | CONNACK: any other number up to the known one → end with ErrForgotten, or
//     ErrOtherInstance if a new instance wrote it; all that was sent is in doubt
//   - any | a fatal error, or Close runs out of time → end; all that was sent is in doubt
package writing
