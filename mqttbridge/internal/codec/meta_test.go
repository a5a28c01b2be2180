package codec_test

import (
	"slices"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.golang/packets"
	"github.com/google/go-cmp/cmp"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

func TestLabelled(t *testing.T) {
	stamp := ident.Stamp{Version: 7, Origin: 9}
	labels := user("braid-token", "T") + user("braid-version", stamp.String()) + user("braid-origin", "O")
	late, replayed := user("braid-late", "true"), user("braid-replay", "true")
	spoofed := user("braid-token", "x") + user("braid-version", "x") + user("braid-origin", "x") + late + replayed
	// Each of these holds the bytes or the name of a metadata property, without being one.
	lookalikes := "\x09" + str(spoofed) + "\x03" + str("braid-token") + "\x08" + str("braid-late") +
		user("k", "braid-token") + user("Braid-Token", "x") + user("braid-tokens", "x") + user("braid-seq", "1") + user("", "")
	long := user(strings.Repeat("k", 65535), strings.Repeat("v", 65535))

	for _, c := range []struct {
		name, published string
		late, replayed  bool
		want            string
	}{
		{name: "no properties", want: labels},
		{name: "late", late: true, want: labels + late},
		{name: "replayed", replayed: true, want: labels + replayed},
		{name: "late and replayed", late: true, replayed: true, want: labels + late + replayed},
		{name: "every shape keeps its order", published: front + back, want: front + back + labels},
		{name: "the longest", published: long, want: long + labels},
		{name: "only spoofed labels", published: spoofed, want: labels},
		{name: "spoofed labels everywhere", published: spoofed + front + spoofed + back + spoofed, want: front + back + labels},
		{name: "lookalikes", published: lookalikes, want: lookalikes + labels},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := &state.Message{Publish: last(t, v5+publish5("a", c.published)).Message, Stamp: stamp, Late: c.late}
			labelled := *m
			labelled.Properties = codec.AppendWithMetadata(nil, &session.Delivery{Message: m, Meta: &entry.Meta{Replayed: c.replayed}}, "T", "O")
			got, _ := writerFor(t, v5).Publish(nil, session.Delivery{Message: &labelled})
			if want := publish5("a", c.want); string(got) != want {
				t.Errorf("got %.400q, want %.400q", got, want)
			}
			if string(m.Properties) != c.published {
				t.Errorf("the message, which other subscribers share, now has %.400q", m.Properties)
			}
		})
	}
}

func TestConnackTellsOfLosses(t *testing.T) {
	welcome := codec.Connack{SessionPresent: true, MaxPacketSize: maxSize, Lost: 1<<64 - 1}
	want := []paho.User{{Key: "braid-lost", Value: "18446744073709551615"}}
	for name, connect := range map[string]string{
		"plain":                                v5,
		"3.1.2-29 without problem information": connect5("\x17\x00"),
		"3.1.2-24 in place of the limits":      connect5(sizeLimit(5 + len(user(want[0].Key, want[0].Value)))),
	} {
		got := pahoRead[*paho.Connack](t, writerFor(t, connect).Connack(nil, welcome))
		if diff := cmp.Diff(want, got.Properties.User); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
	if got := writerFor(t, v311).Connack(nil, welcome); !slices.Equal(got, []byte(packet(0x20, "\x01\x00"))) {
		t.Errorf("MQTT 3.1.1 got %q", got)
	}
}
