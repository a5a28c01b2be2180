package clustertest_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const rebuildStep = "aside, and start the node again with the same --node-id and with --join"

// firstRaftSegment has all the entries of a young node.
const firstRaftSegment = "raft/000000000000.seg"

// lastFile is the newest that matches a pattern within the node's data directory.
func lastFile(t *testing.T, n *testcluster.Node, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(n.DataDir(), pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("%s has no %s (%v)", n.Name, pattern, err)
	}
	return slices.Max(paths)
}

// flipBit changes every copy of text in a file, or else its 16th byte, in place.
func flipBit(t *testing.T, path, text string) {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	defer file.Close()
	flip := func(at int) {
		content[at] ^= 1
		_, err := file.WriteAt(content[at:at+1], int64(at))
		check(t, err)
	}
	if text == "" {
		flip(16)
	}
	for text != "" && bytes.Contains(content, []byte(text)) {
		flip(bytes.Index(content, []byte(text)))
	}
}

func truncate(t *testing.T, path, _ string) {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	check(t, os.Truncate(path, int64(len(bytes.TrimRight(content, "\x00"))/2)))
}

// expectDamageExit wants the node's last line to say damage and name each of what.
func expectDamageExit(t *testing.T, n *testcluster.Node, what ...string) {
	t.Helper()
	status := n.AwaitExit()
	lines := strings.Split(strings.TrimSpace(n.Log()), "\n")
	for _, want := range append(what, "damaged") {
		if last := lines[len(lines)-1]; status != 1 || !strings.Contains(last, want) {
			t.Fatalf("%s exited with status %d and %q, want %q in it", n.Name, status, last, want)
		}
	}
}

func moveAside(t *testing.T, n *testcluster.Node) (aside string) {
	t.Helper()
	aside = filepath.Join(t.TempDir(), "aside")
	check(t, os.Rename(n.DataDir(), aside))
	return aside
}

func TestDamageToAnyFileStopsItsNodeWhichTheOthersRebuild(t *testing.T) {
	t.Parallel()
	files := []struct {
		pattern, text string
		harmless      bool
	}{
		{pattern: "raft.db", text: "braidmq-owner"},
		{pattern: firstRaftSegment, text: "kept"},
		{pattern: "node.json", text: "mainland"},
		{pattern: "applied", harmless: true},
		{pattern: "store/current/log/*.seg", text: "kept 0"},
		{pattern: "store/current/tables/*.sst"},
		{pattern: "store/current/tables/MANIFEST-*"},
	}
	for round, damage := range []struct {
		name, ack string
		do        func(t *testing.T, path, text string)
	}{{"flipped", "quorum", flipBit}, {"truncated", "local", truncate}} {
		t.Run(damage.name, func(t *testing.T) {
			t.Parallel()
			c := testcluster.Start(t, testcluster.Options{Nodes: 3, Flags: []string{"--ack", damage.ack}})
			var sent []string
			publish := func(n *testcluster.Node) {
				sent = append(sent, fmt.Sprint("kept ", len(sent)))
				client := mqtttest.Connect(t, n.MQTT, mqtttest.Options{ID: "device"})
				client.Publish(mqtttest.Message("t", sent[len(sent)-1]))
				client.Disconnect()
			}
			for i, file := range files {
				victim := []role{leading, following}[(i+round)%2].in(c)
				publish(victim)
				if strings.HasSuffix(file.pattern, ".sst") { // a start empties Pebble's log
					victim.Stop()
					victim.Start()
					c.AwaitSettled()
				}
				victim.Stop()
				path := lastFile(t, victim, file.pattern)
				damage.do(t, path, file.text)
				if victim.Start(); !file.harmless {
					want := []string{filepath.Dir(path), rebuildStep}
					if !strings.Contains(file.pattern, "MANIFEST") { // Pebble's own errors name only its directory
						want[0] = path
					}
					expectDamageExit(t, victim, want...)
					victim.Start()
					expectDamageExit(t, victim, want...)
					publish(c.Leader())
					moveAside(t, victim)
					victim.Start()
				}
				c.AwaitSettled()
				publish(victim)
				awaitShipped(t, victim)
				expectLogged(t, c, map[string][]string{"t": sent})
			}
		})
	}
}

// This is how acknowledged writes get lost: of the two nodes that have one, the first is
// down and the second forgets it, and so elects the third.
func TestNodeWhoseLogWentBackHelpsToElectNobody(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	forgetful, behind := c.Running(leader)[0], c.Running(leader)[1]
	behind.Kill()
	path := lastFile(t, forgetful, "raft.db")
	forgetful.Kill()
	older, err := os.ReadFile(path)
	check(t, err)
	entries := lastFile(t, forgetful, firstRaftSegment)
	olderEntries, err := os.ReadFile(entries)
	check(t, err)
	forgetful.Start()
	mqtttest.Connect(t, forgetful.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("t", "kept"))
	for _, n := range c.Running() {
		n.Kill()
	}
	behind.Start()

	sound, err := os.ReadFile(path)
	check(t, err)
	for page := range 2 { // bbolt would go back a write if either meta page were its newest
		spoilt := slices.Clone(sound)
		spoilt[page*os.Getpagesize()+32] ^= 1
		check(t, os.WriteFile(path, spoilt, 0o600))
		forgetful.Start()
		expectDamageExit(t, forgetful, path, "meta page", rebuildStep)
	}
	check(t, os.WriteFile(path, older, 0o600))
	forgetful.Start()
	expectDamageExit(t, forgetful, path, "it is older than the entries", rebuildStep)
	check(t, os.WriteFile(entries, olderEntries, 0o600))
	forgetful.Start()
	expectDamageExit(t, forgetful, filepath.Dir(entries), "but this node has applied", rebuildStep)

	moveAside(t, forgetful)
	forgetful.Start()
	leader.Start()
	c.AwaitSettled()
	expectLogged(t, c, map[string][]string{"t": {"kept"}})
}

func TestNodeThatFindsDamageWhileItRunsDoesNotStartAgainAndKeepsItsOriginLog(t *testing.T) {
	t.Parallel()
	c, site, rest := startSite(t, following)
	mqtttest.Connect(t, rest.MQTT, mqtttest.Options{ID: "office"}).Publish(mqtttest.Message("t", "shipped"), mqtttest.Message("t", "too"))
	c.AwaitEqualDigests()
	cutOff(t, c, site)
	mqtttest.Connect(t, site.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("t", "unshipped"))
	site.Kill()
	site.Start()
	path := lastFile(t, site, "store/current/log/*.seg")
	flipBit(t, path, "shipped")
	expectDamageExit(t, site, filepath.Base(path), rebuildStep, "copy FORMAT and origin/")
	site.Start()
	expectDamageExit(t, site, "an earlier run found", filepath.Base(path), rebuildStep)

	aside := moveAside(t, site)
	check(t, os.CopyFS(filepath.Join(site.DataDir(), "origin"), os.DirFS(filepath.Join(aside, "origin"))))
	check(t, os.Link(filepath.Join(aside, "FORMAT"), filepath.Join(site.DataDir(), "FORMAT")))
	c.Heal()
	site.Start()
	c.AwaitSettled()
	eventually.Check(t, func() error { return errorUnless(len(logged(t, rest, "t")) == 3, "the origin log is not shipped") })
	expectLogged(t, c, map[string][]string{"t": {"shipped", "too", "unshipped"}})
}

func TestLeaderWhoseRaftLogIsCutUnderItStopsAndLosesNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	office := mqtttest.Connect(t, c.Running(leader)[0].MQTT, mqtttest.Options{ID: "office"})
	office.Publish(mqtttest.Message("t", "before"))
	path := lastFile(t, leader, firstRaftSegment)
	check(t, os.Truncate(path, 0))
	office.Publish(mqtttest.Message("t", "after"))
	expectDamageExit(t, leader, path, rebuildStep)
	expectLogged(t, c, map[string][]string{"t": {"before", "after"}})
}

func TestOnlyVoterServesAroundADamagedMessageAndGivesWayToASoundMember(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	only, successor := c.Nodes[0], c.Add("n2")
	successor.Start()
	mqtttest.Connect(t, only.MQTT, mqtttest.Options{ID: "device"}).Publish(mqtttest.Message("a", "rotten"), mqtttest.Message("b", "sound"))
	c.AwaitSettled()
	c.AwaitEqualDigests()
	only.Stop()
	flipBit(t, lastFile(t, only, "store/current/log/*.seg"), "rotten")
	only.Start()
	awaitStatus(t, only, "the damage", func(s api.Status) bool { return s.Ready && strings.Contains(s.Damage, ".seg") })
	if code, body := fetch(t, only, "/v1/history?topic=a"); code != http.StatusInternalServerError {
		t.Errorf("the damaged message gave %d %s", code, body)
	}
	if got := logged(t, only, "b"); !slices.Equal(got, []string{"sound"}) {
		t.Errorf("the sound message reads as %q", got)
	}
	runCommand(t, 1, "unreadable", "backup", filepath.Join(t.TempDir(), "backup.tar"), "--http", only.HTTP)

	c.AwaitSettled()
	removeRunning(t, c, only, successor)
	expectLogged(t, c, map[string][]string{"a": {"rotten"}, "b": {"sound"}})
}
