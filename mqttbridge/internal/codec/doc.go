// Package codec frames, checks and writes the packets of MQTT 3.1, 3.1.1 and 5.
//
// mochi's packet codec decodes and encodes. It accepts much that MQTT forbids,
// loses some of what it reads and panics on some input, so a strict walk over
// each body comes first, and mochi sees only what has passed. The walk lets a
// mistake through where Mosquitto does and the packet's meaning is plain.
//
// The caller's duties, in order:
//
//  1. Read the CONNECT, under a deadline, and give it to NewWriter.
//  2. Answer with Connack, or with Refuse if Read or anything else objects.
//  3. Copy what it keeps of a Packet before it uses the Reader again.
//  4. Send all that the Writer appends, in order: a PUBLISH may set a topic alias
//     that later ones rely on.
//  5. Stop reading at the first error. If it is a packets.Code, the client is at
//     fault, and Disconnect tells it so.
//
// Clause numbers are those of MQTT 5 unless they say otherwise.
package codec
