// Package codec frames, checks and writes the packets of MQTT 3.1, 3.1.1 and 5. Start at [Reader.Read] and
// [Writer.Publish]. Clause numbers are those of MQTT 5 unless they say otherwise.
//
// mochi's codec decodes and encodes most packets. It accepts much that MQTT forbids, loses some of what it reads, and
// panics on some input. So a strict parser checks each body first, and mochi sees only what has passed. The parser
// accepts a mistake only if Mosquitto does and the packet's meaning is plain; docs/mqtt.md lists those mistakes.
//
// The caller must:
//
//  1. Read the CONNECT, under a deadline, and give it to NewWriter.
//  2. Answer with Connack, or with Refuse if Read or anything else has failed.
//  3. Copy what it keeps of a Packet before it uses the Reader again.
//  4. Send all that the Writer appends, in order, since a PUBLISH may set a topic alias that later ones rely on.
//  5. Stop reading at the first error. If that is a packets.Code, the client is at fault, and Disconnect tells it so.
package codec
