package codec_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	paho "github.com/eclipse/paho.golang/packets"
	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// seeds has the tables' inputs, but for the long ones, which slow fuzzing down.
func seeds() (all []string) {
	for _, c := range refusals {
		all = append(all, c.input)
	}
	for _, c := range acceptances {
		all = append(all, c.input)
	}
	return slices.DeleteFunc(all, func(input string) bool { return len(input) > limits.KiB })
}

// pieces gives at most size bytes to each read.
type pieces struct {
	io.Reader
	size int
}

func (p pieces) Read(b []byte) (int, error) { return p.Reader.Read(b[:min(len(b), p.size)]) }

// transcript describes each packet of a stream and the error that ends it.
func transcript(t *testing.T, in io.Reader) (lines []string) {
	r := codec.NewReader(in, 64*limits.KiB)
	for first := true; ; first = false {
		pk, err := r.Read()
		if err != nil {
			checkEnd(t, err, first)
			return append(lines, fmt.Sprint(r.Version(), err))
		}
		if pk.FixedHeader.Type == packets.Publish || pk.Connect.WillFlag {
			if err := topic.CheckName(pk.Message.Topic); err != nil || pk.Message.QoS > 2 {
				t.Fatalf("accepted %+v: %v", pk.Message, err)
			}
		}
		lines = append(lines, fmt.Sprint(*pk))
	}
}

// checkEnd wants the end of the input, or a code that can be sent as it is. That
// rules out 0x83, which means that mochi refused or panicked after the parser had accepted the packet.
func checkEnd(t *testing.T, err error, first bool) {
	var code packets.Code
	if !errors.As(err, &code) {
		if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("neither a code nor the connection's error: %v", err)
		}
		return
	}
	w := codec.Writer{Version: codec.V5}
	sent := pahoRead[*paho.Disconnect](t, w.Disconnect(nil, code)).ReasonCode
	if first {
		sent = pahoRead[*paho.Connack](t, w.Refuse(nil, code)).ReasonCode
	}
	if sent != code.Code || code.Reason == "" || code.Code == packets.ErrImplementationSpecificError.Code {
		t.Fatalf("refused with 0x%02X %q, which is sent as 0x%02X", code.Code, code.Reason, sent)
	}
}

func FuzzRead(f *testing.F) {
	for i, input := range seeds() {
		f.Add([]byte(input), byte(i%3))
	}
	f.Fuzz(func(t *testing.T, input []byte, size byte) {
		whole, split := transcript(t, bytes.NewReader(input)), transcript(t, pieces{bytes.NewReader(input), int(size) + 1})
		if !slices.Equal(whole, split) {
			t.Errorf("(-whole +in pieces):\n%s", cmp.Diff(whole, split))
		}
	})
}

// FuzzForward has paho read a PUBLISH both as it was sent and as it is delivered.
func FuzzForward(f *testing.F) {
	f.Add(byte(0), "a", "", "")
	f.Add(byte(0x08), "a", "\x0B\x01\x08"+str(""), "")
	f.Add(byte(0x0D), "a/b", alias(3)+front+expiry7+back, "hi")
	f.Add(byte(0x02), "€", "\x02\x00\x00\x00\x00\x09"+str(""), "\xff")
	f.Fuzz(func(t *testing.T, flags byte, name, properties, payload string) {
		id := ""
		if flags&0x06 != 0 {
			id = id1
		}
		sent := packet(0x30|flags&0x0f, str(name), id, sized(properties), payload)
		r := newReader(v5 + sent)
		if _, err := r.Read(); err != nil {
			t.Fatal(err)
		}
		pk, err := r.Read()
		if err != nil {
			checkEnd(t, err, false)
			return
		}
		m := &state.Message{Publish: pk.Message}
		d := session.Delivery{Message: m, ID: 1, QoS: m.QoS, Retain: m.Retain, Dup: pk.FixedHeader.Dup, Expiry: m.Expiry}
		want := pahoRead[*paho.Publish](t, []byte(sent))
		want.Properties.TopicAlias, want.Properties.SubscriptionIdentifier = nil, nil
		want.Duplicate = want.Duplicate && want.QoS > 0
		check := func(w *codec.Writer) {
			b, _ := w.Publish(nil, d)
			if diff := cmp.Diff(want, pahoRead[*paho.Publish](t, b)); diff != "" {
				t.Fatalf("(-sent +delivered):\n%s", diff)
			}
		}
		check(writerFor(t, v5))
		if len(want.Topic) <= limits.KiB {
			w := writerFor(t, connect5(aliasLimit(1)))
			want.Properties.TopicAlias = new(uint16(1))
			check(w)
			want.Topic = ""
			check(w)
		}
	})
}
