package store_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

func TestOldOriginsAreForgottenButStillLoggedOnce(t *testing.T) {
	f := startScript(t)
	run := func(i ident.Incarnation) ident.Origin { return ident.Origin{Node: "a", Incarnation: i} }
	open, lossy, first := run(1), run(2), run(3)
	f.ship(open, publish("t", "open", 1))
	f.commit(entry.Seal{Origin: lossy, Last: 5})
	for i := range ident.Incarnation(3 * limits.SealedOrigins) {
		f.ship(run(3+i), publish("t", "x", ident.Version(3+i)))
		f.commit(entry.Seal{Origin: run(3 + i)})
	}
	logged := f.Head().Position
	for repeats := range uint64(2) {
		f.commit(batch(first, 1, publish("t", "x", 3)))
		same(t, "position after a repeat", logged, f.Head().Position)
		same(t, "repeats", repeats+1, f.Origin(first.Incarnation).Duplicates)
		same(t, "name", first.String(), f.OriginName(first.Incarnation))

		listed := f.Origins()
		same(t, "origins listed", 2+limits.SealedOrigins, len(listed))
		same(t, "the oldest listed", []ident.Origin{open, lossy, run(3 + 2*limits.SealedOrigins)},
			[]ident.Origin{listed[0].Origin, listed[1].Origin, listed[2].Origin})
		same(t, "live origins", []ident.Origin{open}, f.LiveOrigins())
		f.reopen()
	}
}
