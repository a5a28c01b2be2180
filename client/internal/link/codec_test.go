package link

import (
	"bufio"
	"bytes"
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/packets"
)

// describe prints all that a Handler uses of a PUBLISH or a PUBACK.
func describe(packet packets.Packet) string {
	properties := func(p *packets.Properties) string {
		expiry := "none"
		if p.MessageExpiry != nil {
			expiry = fmt.Sprint(*p.MessageExpiry)
		}
		return fmt.Sprintf("%s %q %q %q %q %q", expiry, p.ContentType, p.ResponseTopic, p.CorrelationData, p.ReasonString, p.User)
	}
	if p, ok := packet.(*packets.Publish); ok {
		return fmt.Sprintf("%q %d %d %t %q %s", p.Topic, p.QoS, p.PacketID, p.Retain, p.Payload, properties(p.Properties))
	}
	p := packet.(*packets.Puback)
	return fmt.Sprintf("%d %d %s", p.PacketID, p.ReasonCode, properties(p.Properties))
}

func samplePublishes() []*packets.Publish {
	return []*packets.Publish{
		{Topic: "t", QoS: 1, PacketID: 1, Properties: new(packets.Properties)},
		{Topic: "a/b", QoS: 1, PacketID: 65535, Retain: true, Payload: bytes.Repeat([]byte("p"), 20_000), Properties: &packets.Properties{
			MessageExpiry: new(uint32(7)), ContentType: "text", ResponseTopic: "r", CorrelationData: make([]byte, 200),
			User: []packets.User{{Key: "k", Value: "v"}, {}},
		}},
	}
}

func TestLibraryReadsWhatOutputWrites(t *testing.T) {
	var wire bytes.Buffer
	out := Output{buffer: bufio.NewWriterSize(&wire, 16)}
	var want []packets.Packet
	for _, p := range samplePublishes() {
		out.Publish(p)
		out.Puback(258)
		want = append(want, p, &packets.Puback{PacketID: 258, Properties: new(packets.Properties)})
	}
	if err := out.flush(); err != nil {
		t.Fatal(err)
	}
	for _, p := range want {
		if got, err := packets.ReadPacket(&wire); err != nil || describe(got.Content) != describe(p) {
			t.Fatalf("got %.200v (%v), want %.200s", got, err, describe(p))
		}
	}
}

func TestInputReadsWhatTheLibraryWrites(t *testing.T) {
	var wire bytes.Buffer
	want := []packets.Packet{
		samplePublishes()[1],
		&packets.Publish{Topic: "notice", Properties: &packets.Properties{PayloadFormat: new(byte(1)), TopicAlias: new(uint16(3)), SubscriptionIdentifier: new(300)}},
		&packets.Puback{PacketID: 2, ReasonCode: 0x87, Properties: &packets.Properties{ReasonString: "no"}},
		samplePublishes()[0],
	}
	for _, p := range want {
		if _, err := p.WriteTo(&wire); err != nil {
			t.Fatal(err)
		}
	}
	in := input{Reader: bufio.NewReaderSize(&wire, 16)}
	for _, p := range want {
		if got, err := in.next(); err != nil || describe(got) != describe(p) {
			t.Fatalf("got %.200v (%v), want %.200s", got, err, describe(p))
		}
	}
}

func FuzzInputAgreesWithTheLibrary(f *testing.F) {
	for _, seed := range []string{
		"\x40\x02\x00\x01", "\x40\x03\x00\x01\x87", "\x40\x09\x00\x01\x87\x05\x1f\x00\x02no", "\x40\x01\x00",
		"\x33\x13\x00\x01t\x00\x01\x0c\x26\x00\x01k\x00\x01v\x02\x00\x00\x00\x07p", "\x30\x06\x00\x01t\x02\x0b\x80", "\x30\x04\x00\x09t\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		// A longer length would only make both allocate.
		if len(wire) < 3 || wire[0]>>4 != packets.PUBLISH && wire[0]>>4 != packets.PUBACK || wire[1] >= 0x80 && wire[2] >= 0x80 {
			t.Skip()
		}
		got, err := (&input{Reader: bufio.NewReader(bytes.NewReader(wire))}).next()
		if want, wantErr := packets.ReadPacket(bytes.NewReader(wire)); err == nil && wantErr == nil && describe(got) != describe(want.Content) {
			t.Errorf("got %s, want %s", describe(got), describe(want.Content))
		}
	})
}
