package mqttbridge_test

import (
	"fmt"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// takeAllTurns keeps every other reader of the store waiting, until release is called.
func (f *autoCommit) takeAllTurns() (release func()) {
	var turns []fair.Turn
	for range fair.HalfTheCores() {
		turn, err := f.store.Reads().Wait(f.t.Context(), new(fair.Account))
		if err != nil {
			f.t.Fatal(err)
		}
		turns = append(turns, turn)
	}
	return func() {
		for _, turn := range turns {
			turn.End()
		}
	}
}

func (f *autoCommit) awaitWaitingReads(want int) {
	f.t.Helper()
	eventually.Check(f.t, func() error {
		if got := f.store.Reads().Waiting(); got != want {
			return fmt.Errorf("%d reads are waiting, want %d", got, want)
		}
		return nil
	})
}

func TestClientsThatWaitToReadAreAnsweredAndHoldUpNobody(t *testing.T) {
	f := newAutoCommit(t)
	f.log(retain(at("t", 1)))
	release := f.takeAllTurns()
	live := f.listen(persistent(v5), nil, "t")
	live.ExpectPayloads("t1")

	subscriber, replayer, quitter := f.listen(persistent(v5), nil, "+"), f.listen(persistent(v5), earliest, "t"), f.listen(persistent(v5), nil, "+")
	f.awaitWaitingReads(3)
	quitter.Close()
	f.awaitWaitingReads(2)
	f.log(at("t", 2))
	live.ExpectPayloads("t2")
	for _, c := range []*mqtttest.Client{subscriber, replayer} {
		c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
		c.ExpectNext(packets.Pingresp)
	}

	release()
	subscriber.ExpectPayloads("t1", "t2")
	replayer.ExpectPayloads("t1", "t2")
}
