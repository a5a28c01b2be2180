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
		"silent after CONNACK": sequence(welcome("0"), ignore),
		"not MQTT":             func(c net.Conn) { _, _ = io.WriteString(c, "HTTP/1.1 400 Bad Request\r\n\r\n") },
		"a CONNACK cut short":  func(c net.Conn) { _, _ = c.Write([]byte{0x20, 9, 0}) },
		"unavailable":          say(&packets.Connack{ReasonCode: packets.ConnackServerUnavailable, Properties: new(packets.Properties)}),
		"shutting down":        sequence(welcome("0"), goodbye(packets.DisconnectServerShuttingDown)),
		"a bare DISCONNECT":    sequence(welcome("0"), func(c net.Conn) { _, _ = c.Write([]byte{0xe0, 0}) }),
		// The window is for the time without a connection, and a silent node gets only its share.
		"cut after a quiet while": sequence(welcome("0"), ignoreFor(5*time.Second)),
		"failing after a while":   sequence(welcome("0"), ignoreFor(5*time.Second), goodbye(packets.DisconnectImplementationSpecificError)),
	} {
		t.Run(name, func(t *testing.T) {
			onStage(t, []script{first, healthy}, func(s scene, st *stage) {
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
	plain := sequence(say(&packets.Connack{Properties: new(packets.Properties)}), ignore)
	for want, node := range map[string]script{
		"refused (0x86)":   say(&packets.Connack{ReasonCode: 0x86, Properties: new(packets.Properties)}),
		"(0x83): no":       say(&packets.Connack{ReasonCode: 0x83, Properties: &packets.Properties{ReasonString: "no"}}),
		"refused (0x82)":   sequence(welcome("0"), goodbye(0x82)),
		"refused (0x87)":   sequence(welcome("0"), answer(0x87)),
		"does not speak":   plain,
		"it sent a Writer": sequence(welcome("0"), say(&packets.Pubrec{PacketID: 1, Properties: new(packets.Properties)})),
	} {
		onStage(t, []script{node}, func(s scene, st *stage) {
			s.says(as[*client.WriteError](s, s.outcome(st.cluster(0))), want)
			s.equal("dialled", st.dialled, []string{"a:1"})
		})
	}
	onStage(t, []script{plain}, func(s scene, st *stage) {
		_, err := s.tryReader(client.ReaderConfig{Cluster: st.cluster(0)})
		s.says(err, "does not speak")
	})
}

func TestAForgottenProducerEndsAWriterWithMessagesInFlight(t *testing.T) {
	onStage(t, []script{sequence(welcome("7"), ignoreFor(time.Second)), healthy}, func(s scene, st *stage) {
		s.equal("left", s.left(s.outcome(st.cluster(0)), client.ErrForgotten), "[8:a] []")
	})
}

func TestRetriesBackOffUntilTheRecoveryWindowEnds(t *testing.T) {
	onStage(t, []script{nil}, func(s scene, st *stage) {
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
	onStage(t, []script{sequence(welcome("0"), goodbye(packets.DisconnectImplementationSpecificError))}, func(s scene, st *stage) {
		s.is(s.outcome(st.cluster(time.Minute)), client.ErrUnreachable)
	})
}

func TestEachOutageHasAWholeRecoveryWindow(t *testing.T) {
	pong := sequence(welcome("0"), say(new(packets.Pingresp)))
	outages := slices.Repeat([]script{nil, nil, nil, pong}, 10)
	onStage(t, append(outages, healthy), func(s scene, st *stage) { s.must(s.outcome(st.cluster(time.Second))) })
}

func TestAnIdleWriterKeepsItsConnectionButDoesNotFightForIt(t *testing.T) {
	displaced := sequence(welcome("0"), goodbye(packets.DisconnectSessionTakenOver))
	for dials, first := range map[int]script{1: healthy, 2: displaced} {
		onStage(t, []script{first, healthy}, func(s scene, st *stage) {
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
