package session_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// Apply reads and writes each subscription that a Progress names, and a session may have 100,000.
func TestProgressLeavesOutScansThatHaveNotBegun(t *testing.T) {
	s := session.New(session.Connection{Window: 1, Persistent: true}, state.Session{}, []state.Subscription{
		{Filter: entry.Filter{Pattern: "begun/#"}, Scan: entry.Scan{Pending: true, After: "begun/1"}},
		{Filter: entry.Filter{Pattern: "waiting/#"}, Scan: entry.Scan{Pending: true}},
	})
	if scans := s.Progress().Scans; len(scans) != 1 || scans[0].Pattern != "begun/#" {
		t.Errorf("got %+v", scans)
	}
}
