// Package writing is the state machine of a Writer. It decides which number a message gets, when the message counts
// as written, and which messages are in doubt at the end. It does no I/O and reads no clock. Its caller must
//
//  1. report each CONNACK to Connected, and each lost connection to Disconnected,
//  2. publish the messages that Next returns, in that order, and
//  3. pass each PUBACK to Acknowledged or Refused.
//
// # Transitions
//
// Each line reads: state | event → effect. A CONNACK has the producer's last write: its highest logged number, and the
// instance that wrote it. The known write is the last write according to the previous CONNACK or PUBACK. Numbers are
// manual if the program chooses them.
//
//   - never connected | write → buffer the message, with no number unless numbers are manual
//   - never connected | CONNACK → number the buffered messages, continuing from the last write; messages with manual
//     numbers up to the last write count as written
//   - has connected | write → buffer the message under the next number, or its manual one
//   - any | write to a full buffer → wait
//   - connected | fewer messages are in flight than the window allows → send the next message
//   - connected | the oldest message is too large → end with ErrTooLarge
//   - connected | PUBACK of the oldest message sent → that message is written
//   - connected | that PUBACK says that the ACL denies the topic → end with an error that names the topic; that
//     message and all later ones are not written
//   - any | any other PUBACK → nothing
//   - connected | the connection ends → sent messages keep their numbers; connect again, but after a takeover only
//     when there is something to write
//   - disconnected | CONNACK: the last write is the known one → send everything again
//   - disconnected | CONNACK: a higher number, from this instance → messages up to that number are written; send the
//     rest again
//   - disconnected | CONNACK: a higher number, from another instance → end with ErrOtherInstance; messages sent with
//     lower numbers are in doubt
//   - disconnected | CONNACK: number 0, and nothing is in flight → continue with the Writer's own numbers
//   - disconnected | CONNACK: any other number up to the known one → end with ErrForgotten, or with ErrOtherInstance
//     if a new instance wrote it; all sent messages are in doubt
//   - any | a fatal error, or Close runs out of time → end; all sent messages are in doubt
package writing
