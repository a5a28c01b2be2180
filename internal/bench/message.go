package bench

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"
)

// stamp is the header of each payload. Subscribers use it to find loss, repeats and latency. In the payload its fields
// take 3, 6 and 7 bytes.
type stamp struct {
	publisher uint32
	seq       uint64
	// at is when the message's latency starts, counted from the start of the run.
	at time.Duration
}

const stampBytes = 16

func readStamp(b []byte) stamp {
	high, low := binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])
	return stamp{uint32(high >> 40), high<<24>>16 | low>>56, time.Duration(low << 8 >> 8)}
}

func (s stamp) write(b []byte) {
	binary.BigEndian.PutUint64(b, uint64(s.publisher)<<40|s.seq>>8)
	binary.BigEndian.PutUint64(b[8:], s.seq<<56|uint64(s.at))
}

// userProperties returns the encoded MQTT 5 properties of each message.
func userProperties(count int) (properties []byte) {
	for i := range count {
		properties = appendText(append(properties, propertyUser), fmt.Sprintf("name-%03d", i))
		properties = appendText(properties, fmt.Sprintf("value-%010d", i))
	}
	return properties
}

// levelBytes is the length of the last level of a topic, for a publisher that has several topics.
const levelBytes = 8

// template is a publisher's PUBLISH, encoded once. Only the packet id, the stamp and perhaps the topic's last level
// change from one message to the next.
type template struct {
	bytes []byte
	// bytes[topicAt:topicEnd] is the topic. The packet id follows it, unless the QoS is 0.
	topicAt, topicEnd, payloadAt int
	hasID                        bool
	// topics is how many last levels the publisher goes through, or zero if its topic never changes.
	topics uint64
}

func (r *run) newTemplate(topic string, topics int, payload []byte) template {
	if topics > 0 {
		topic += "/" + string(make([]byte, levelBytes))
	}
	flags := byte(r.QoS << 1)
	if r.Retain {
		flags |= flagRetain
	}
	bytes := r.version().publishPacket(topic, flags, make([]byte, 2*min(r.QoS, 1)), r.properties, payload)
	p, _, _ := cutPacket(bytes) // It has just been encoded.
	topicAt := len(bytes) - len(p.body) + 2
	return template{bytes, topicAt, topicAt + len(topic), len(bytes) - len(payload), r.QoS > 0, uint64(topics)}
}

func (t *template) append(b []byte, s stamp) []byte {
	b = append(b, t.bytes...)
	message := b[len(b)-len(t.bytes):]
	if t.topics > 0 {
		// The odd factor scatters the names as serial numbers are scattered, and maps no two numbers to one name.
		var level [levelBytes / 2]byte
		binary.BigEndian.PutUint32(level[:], uint32(s.seq%t.topics)*0x9e3779b1)
		hex.Encode(message[t.topicEnd-levelBytes:], level[:])
	}
	if t.hasID {
		binary.BigEndian.PutUint16(message[t.topicEnd:], uint16(s.seq%packetIDs+1))
	}
	s.write(message[t.payloadAt:])
	return b
}

// topic returns the topic of the message with this number.
func (t *template) topic(seq uint64) string {
	return string(t.append(nil, stamp{seq: seq})[t.topicAt:t.topicEnd])
}

// topicsAfter returns how many different topics so many messages have gone to.
func (t *template) topicsAfter(messages uint64) uint64 { return min(messages, max(t.topics, 1)) }
