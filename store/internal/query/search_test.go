package query_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/platform/host"
	"github.com/braidmq/braidmq/store"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Each of the filter's lists has half of the log, and no message is in both.
func TestSearchOfLongListsLetsOthersGoFirstBetweenFilters(t *testing.T) {
	const count = 20_000
	s, err := store.Open(host.Host{FS: vfs.NewMem()}, "/store", slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	batch := entry.Batch{Origin: ident.Origin{Node: "a", Incarnation: 0xa1}, First: 1}
	for i := range count {
		publish := &entry.Publish{Topic: fmt.Sprintf([]string{"a/%d/x", "b/%d/y"}[i%2], i/2%50), QoS: 1, Payload: []byte("x")}
		batch.Add(entry.Entry{Version: ident.Version(i + 1), Client: "device", Op: publish}.Append(nil))
	}
	for i, command := range []entry.Command{entry.Upgrade{To: ruleset.Level2}, batch} {
		_, err := s.Apply(ident.Index(i+1), entry.Commit{Time: 1000, Commands: []entry.Command{command}})
		check(t, err)
	}
	var filters []string
	for i := range 32 {
		filters = append(filters, "a/+/y/"+strings.Repeat("+/", i)+"#")
	}
	pauses, err := s.SearchPauses(filters, count)
	if check(t, err); pauses < 8 {
		t.Errorf("the search paused %d times", pauses)
	}
}
