package conn

import (
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// The pause between two looks at the floor doubles, from the first of these to the second.
const (
	leastLagPause = time.Second
	mostLagPause  = 10 * time.Minute
)

// watchLag has a session that cannot be resumed report its progress before retention gets to
// what it has been sent. The log is kept past its age for such a session, as far as its last
// report says. That takes one report for about half a retention period.
func (w *writer) watchLag() {
	if w.lagTimer == nil && w.session.Unreported() {
		w.lookAtFloor(w.Store.Now(), leastLagPause)
	}
}

// lookAtFloor reports after pause if that is due. since is the time of the first unreported delivery.
func (w *writer) lookAtFloor(since ident.CommitTime, pause time.Duration) {
	w.lagTimer = w.after(pause, func() {
		floor, now := w.Store.Retention().Floor, w.Store.Now()
		// The first unreported delivery is halfway to the floor once it is half as old as the floor.
		deliveryAge, floorAge := now-min(now, since), now-min(now, floor.Time)
		halfway := floor.Position != 0 && deliveryAge >= floorAge/2
		switch {
		case !w.session.Unreported():
			w.lagTimer = nil
		case w.source.Fork == nil && (halfway || floor.Position > w.session.Reported()):
			w.lagTimer = nil
			w.report()
		default:
			w.lookAtFloor(since, min(2*pause, mostLagPause))
		}
	})
}
