package store_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

// A node sets its clock from the head, and a new leader's clock may be behind the old one's.
func TestHeadsTimeAndVersionNeverGoBack(t *testing.T) {
	for _, interrupt := range interruptions {
		f := fresh(t)
		apply := func(index ident.Index, time ident.CommitTime, b entry.Batch) {
			_, err := f.Apply(index, entry.Commit{Time: time, Commands: []entry.Command{b}})
			check(t, err)
			interrupt.do(f)
		}
		apply(3, 5000, batch(a1, 1, publish("t", "x", 700)))
		apply(7, 4000, batch(b1, 1, publish("u", "y", 600)))
		same(t, "head", state.Head{Index: 7, Position: 2, Time: 5000, Version: 700}, f.Head())
		same(t, "time of the second message", 5000, f.message(2).Time)

		apply(8, 6000, batch(b1, 2, entry.Entry{Version: 800, Client: "device", Epoch: ident.Epoch{Version: 800}, Op: &entry.Connect{}}))
		same(t, "head after a connect", state.Head{Index: 8, Position: 2, Time: 6000, Version: 800}, f.Head())
	}
}
