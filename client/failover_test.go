package client_test

import (
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client"
)

func TestWhatAnotherNodeMayCureIsRetried(t *testing.T) {
	for name, first := range map[string]script{
		"refused":              nil,
		"silent":               ignore,
		"silent after CONNACK": sequence(sendConnack("0"), ignore),
		"not MQTT":             func(c net.Conn) { _, _ = io.WriteString(c, "HTTP/1.1 400 Bad Request\r\n\r\n") },
		"a CONNACK cut short":  func(c net.Conn) { _, _ = c.Write([]byte{0x20, 9, 0}) },
		"unavailable":          sendPacket(&packets.Connack{ReasonCode: packets.ConnackServerUnavailable, Properties: new(packets.Properties)}),
		"shutting down":        sequence(sendConnack("0"), sendDisconnect(packets.DisconnectServerShuttingDown)),
		"a bare DISCONNECT":    sequence(sendConnack("0"), func(c net.Conn) { _, _ = c.Write([]byte{0xe0, 0}) }),
		// The window is for the time without a connection, and a silent node gets only its share.
		"cut after a quiet while": sequence(sendConnack("0"), ignoreFor(5*time.Second)),
		"failing after a while":   sequence(sendConnack("0"), ignoreFor(5*time.Second), sendDisconnect(packets.DisconnectImplementationSpecificError)),
	} {
		t.Run(name, func(t *testing.T) {
			withScriptedNodes(t, []script{first, healthy}, func(s fixture, st *scriptedNodes) {
				failures := make(logLines, 16)
				cluster := st.cluster(time.Second)
				cluster.Logger = failures.logger()
				s.must(s.outcome(cluster))
				s.equal("dialled", st.dialled, []string{"a:1", "b:1"})
				s.equal("warnings", len(failures), 1)
			})
		})
	}
}

func TestWhatWouldRepeatIsFatal(t *testing.T) {
	plain := sequence(sendPacket(&packets.Connack{Properties: new(packets.Properties)}), ignore)
	for want, node := range map[string]script{
		"refused (0x86)":   sendPacket(&packets.Connack{ReasonCode: 0x86, Properties: new(packets.Properties)}),
		"(0x83): no":       sendPacket(&packets.Connack{ReasonCode: 0x83, Properties: &packets.Properties{ReasonString: "no"}}),
		"refused (0x82)":   sequence(sendConnack("0"), sendDisconnect(0x82)),
		"refused (0x87)":   sequence(sendConnack("0"), answer(0x87)),
		"does not speak":   plain,
		"it sent a Writer": sequence(sendConnack("0"), sendPacket(&packets.Pubrec{PacketID: 1, Properties: new(packets.Properties)})),
	} {
		withScriptedNodes(t, []script{node}, func(s fixture, st *scriptedNodes) {
			s.errorContains(as[*client.WriteError](s, s.outcome(st.cluster(0))), want)
			s.equal("dialled", st.dialled, []string{"a:1"})
		})
	}
	withScriptedNodes(t, []script{plain}, func(s fixture, st *scriptedNodes) {
		_, err := s.tryReader(client.ReaderConfig{Cluster: st.cluster(0)})
		s.errorContains(err, "does not speak")
	})
}

func TestAForgottenProducerEndsAWriterWithMessagesInFlight(t *testing.T) {
	withScriptedNodes(t, []script{sequence(sendConnack("7"), ignoreFor(time.Second)), healthy}, func(s fixture, st *scriptedNodes) {
		s.equal("left", s.left(s.outcome(st.cluster(0)), client.ErrForgotten), "[8:a] []")
	})
}

func TestRetriesBackOffUntilTheRecoveryWindowEnds(t *testing.T) {
	withScriptedNodes(t, []script{nil}, func(s fixture, st *scriptedNodes) {
		began := time.Now()
		err := s.outcome(st.cluster(time.Minute))
		s.equal("left", s.left(err, client.ErrUnreachable), "[] [0:a]")
		s.is(err, errRefused)
		s.equal("the time taken", time.Since(began), time.Minute)
		for i := range st.times[1:] {
			most := min(50*time.Millisecond<<min(i/2, 10), 2*time.Second)
			if pause := st.times[i+1].Sub(st.times[i]); pause < most/2 || pause > most {
				s.Fatalf("pause %d is %s, want from half of %s to that", i, pause, most)
			}
		}
		_, err = s.tryReader(client.ReaderConfig{Cluster: st.cluster(time.Minute)})
		s.is(err, client.ErrUnreachable)
	})
	withScriptedNodes(t, []script{sequence(sendConnack("0"), sendDisconnect(packets.DisconnectImplementationSpecificError))}, func(s fixture, st *scriptedNodes) {
		s.is(s.outcome(st.cluster(time.Minute)), client.ErrUnreachable)
	})
}

func TestEachOutageHasAWholeRecoveryWindow(t *testing.T) {
	pong := sequence(sendConnack("0"), sendPacket(new(packets.Pingresp)))
	outages := slices.Repeat([]script{nil, nil, nil, pong}, 10)
	withScriptedNodes(t, append(outages, healthy), func(s fixture, st *scriptedNodes) { s.must(s.outcome(st.cluster(time.Second))) })
}

func TestAnIdleWriterKeepsItsConnectionButDoesNotFightForIt(t *testing.T) {
	displaced := sequence(sendConnack("0"), sendDisconnect(packets.DisconnectSessionTakenOver))
	for dials, first := range map[int]script{1: healthy, 2: displaced} {
		withScriptedNodes(t, []script{first, healthy}, func(s fixture, st *scriptedNodes) {
			w := s.writer(client.WriterConfig{Cluster: st.cluster(time.Second)})
			<-time.After(10 * time.Minute)
			synctest.Wait()
			s.equal("dials while idle", len(st.dialled), 1)
			s.write(w, "a")
			s.flush(w, 1)
			s.equal("dials", len(st.dialled), dials)
		})
	}
}
