package client_test

import (
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

func subscribed(c net.Conn) {
	sendPacket(&packets.Connack{Properties: &packets.Properties{User: []packets.User{{Key: extension.Generation, Value: ident.Generation(1).String()}}}})(c)
	if p, err := packets.ReadPacket(c); err == nil {
		sendPacket(&packets.Suback{PacketID: p.PacketID(), Reasons: []byte{1}, Properties: new(packets.Properties)})(c)
	}
}

// farewell keeps the DISCONNECT.
func disconnect(kept *packets.Disconnect) script {
	return func(c net.Conn) {
		for p, err := packets.ReadPacket(c); err == nil; p, err = packets.ReadPacket(c) {
			if d, ok := p.Content.(*packets.Disconnect); ok {
				*kept = *d
				return
			}
		}
	}
}

func TestHowLongASessionIsKept(t *testing.T) {
	for _, c := range []struct {
		config  client.ReaderConfig
		seconds uint32
		atClose *uint32
	}{
		{client.ReaderConfig{}, 3600, new(uint32(0))},
		{client.ReaderConfig{Group: "g"}, 7 * 24 * 3600, nil},
		{client.ReaderConfig{Session: "s", Group: "g"}, math.MaxUint32, nil},
		{client.ReaderConfig{Session: "s", SessionExpiry: time.Second + 1}, 2, nil},
	} {
		var last packets.Disconnect
		withScriptedNodes(t, []script{sequence(subscribed, disconnect(&last))}, func(s fixture, st *scriptedNodes) {
			c.config.Cluster = st.cluster(0)
			s.must(s.reader(c.config).Close(s.ctx))
			s.equal("the expiry", *st.connect.Properties.SessionExpiryInterval, c.seconds)
			s.equal("the expiry at Close", last.Properties.SessionExpiryInterval, c.atClose)
		})
	}
}

func TestAnUnnamedMemberAsksToKeepItsGroupUnlessItSetsAnExpiry(t *testing.T) {
	for expiry, keeps := range map[time.Duration]bool{0: true, time.Hour: false} {
		withScriptedNodes(t, []script{sequence(subscribed, ignore)}, func(s fixture, st *scriptedNodes) {
			s.must(s.reader(client.ReaderConfig{Cluster: st.cluster(0), Group: "g", SessionExpiry: expiry}).Close(s.ctx))
			s.equal("it keeps the group", strings.HasPrefix(st.connect.ClientID, extension.MemberPrefix), keeps)
		})
	}
}

func TestAWriterGivesItsCredentialsAndRetiresOnlyARandomName(t *testing.T) {
	for producer, want := range map[string][]packets.User{"named": nil, "": {{Key: extension.Retire, Value: "true"}}} {
		var last packets.Disconnect
		withScriptedNodes(t, []script{sequence(sendConnack("0"), disconnect(&last))}, func(s fixture, st *scriptedNodes) {
			cluster := st.cluster(0)
			cluster.Username, cluster.Password = "me", "word"
			w := s.writer(client.WriterConfig{Cluster: cluster, Producer: producer})
			s.flush(w, 0)
			s.must(w.Close(s.ctx))
			s.equal("the CONNECT", []any{st.connect.Username, string(st.connect.Password), st.connect.KeepAlive}, []any{"me", "word", uint16(60)})
			s.equal("the DISCONNECT", last.Properties.User, want)
		})
	}
}

func TestAReaderPassesOverNewNoticesAndEndsAtARefusedCommit(t *testing.T) {
	labels := []packets.User{{Key: extension.Delivery, Value: "1"}, {Key: extension.Position, Value: "9"}, {Key: extension.Late, Value: "true"}, {Key: "braid-new"}}
	node := sequence(subscribed,
		sendPacket(&packets.Publish{Topic: "$braid/new", Properties: new(packets.Properties)}),
		sendPacket(&packets.Publish{Topic: "t", QoS: 1, PacketID: 1, Properties: &packets.Properties{User: labels}}),
		answer(0x87))
	withScriptedNodes(t, []script{node}, func(s fixture, st *scriptedNodes) {
		r := s.reader(client.ReaderConfig{Cluster: st.cluster(0)})
		d := s.take(r, 1)[0]
		s.equal("the message", []any{d.Message, d.Late}, []any{client.Message{Topic: "t"}, true})
		s.equal("the code", as[*client.RefusedError](s, r.Commit(s.ctx, d)).Code, byte(0x87))
	})
}

func TestAReaderEndsAtWhatItCannotUnderstand(t *testing.T) {
	for _, nonsense := range []packets.Packet{
		&packets.Publish{Topic: "unlabelled", QoS: 1, PacketID: 1, Properties: new(packets.Properties)},
		&packets.Publish{Topic: extension.GrantTopic, Payload: []byte("{"), Properties: new(packets.Properties)},
		&packets.Pubrec{PacketID: 1, Properties: new(packets.Properties)},
	} {
		withScriptedNodes(t, []script{sequence(subscribed, ignoreFor(time.Second), sendPacket(nonsense))}, func(s fixture, st *scriptedNodes) {
			s.errorContains(s.readErr(s.reader(client.ReaderConfig{Cluster: st.cluster(0)})), "does not speak")
		})
	}
}
