package gate

import (
	"context"
	"log/slog"
	"time"

	"github.com/braidmq/braidmq/internal/auth/clientcert"
)

// remindEvery is how often the log repeats that a revocation list must be renewed.
const remindEvery = time.Hour

// WatchLists logs each revocation list that is out of date or soon will be, until ctx ends.
func (g *Gate) WatchLists(ctx context.Context, logger *slog.Logger) {
	for {
		reloaded := g.NextReload()
		var due <-chan time.Time
		if lists := g.rules.Load().Certificates.DecidingLists(time.Now()); len(lists) > 0 {
			due = time.After(logLists(lists, time.Now(), logger))
		}
		select {
		case <-due:
		case <-reloaded:
		case <-ctx.Done():
			return
		}
	}
}

// logLists warns in the last quarter of a list's life, and returns when to look again.
func logLists(lists []*clientcert.List, now time.Time, logger *slog.Logger) time.Duration {
	wait := remindEvery
	for _, list := range lists {
		left := list.NextUpdate.Sub(now)
		notice := list.NextUpdate.Sub(list.ThisUpdate) / 4
		switch err := list.CheckDates(now); {
		case err != nil:
			logger.Error("an issuer's client certificates are refused: put a new list in --tls-crl-file, and reload", "error", err)
		case list.NextUpdate.IsZero():
		case left <= notice:
			logger.Warn("an issuer's client certificates will be refused once its revocation list runs out: put a new list in --tls-crl-file, and reload",
				"issuer", list.Issuer, "at", list.NextUpdate)
			wait = min(wait, left)
		default:
			wait = min(wait, left-notice)
		}
	}
	return wait
}
