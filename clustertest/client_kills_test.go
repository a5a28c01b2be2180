package clustertest_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var extraKills = flag.Int("kills", 0, "how many rounds of random kills to add to TestCommandsLoseNothingThroughKills")

// pubProcess runs braidmq pub to publish 1, 2, 3… on the topic jobs/name, and continues after each kill.
type pubProcess struct {
	*command
	name string
	// manual starts from 1 after each kill. Otherwise the cluster is asked how far the last run got.
	manual bool
	fed    int
	last   string
}

func (f *pubProcess) topic() string { return "jobs/" + f.name }

func (f *pubProcess) start(t *testing.T, c *testcluster.Cluster, first *testcluster.Node) {
	t.Helper()
	args, done := []string{"pub", f.topic(), "--producer", f.name}, 0
	heard := func(line []byte) { f.last = strings.TrimSpace(string(line)) }
	if f.manual {
		args = append(args, "--first-seq", "1")
	} else {
		startCommand(t, c, first, heard, args...).finish()
		var err error
		done, err = strconv.Atoi(f.last)
		check(t, err)
	}
	f.command = startCommand(t, c, first, heard, args...)
	f.feed(done, f.fed)
}

func (f *pubProcess) feed(after, upTo int) {
	f.t.Helper()
	var lines []byte
	for n := after + 1; n <= upTo; n++ {
		lines = fmt.Appendln(lines, n)
	}
	_, err := f.stdin.Write(lines)
	check(f.t, err)
	f.fed = upTo
}

func (f *pubProcess) message(n int) printed { return printed{Topic: f.topic(), Number: n, Seq: n} }

// pubSubProcesses is two writers and a group of two readers, each a process.
type pubSubProcesses struct {
	t          *testing.T
	c          *testcluster.Cluster
	publishers [2]*pubProcess
	members    [2]*command
	printed    *messageCounts[printed]
}

func startPubSubProcesses(t *testing.T, c *testcluster.Cluster) *pubSubProcesses {
	w := &pubSubProcesses{t: t, c: c, printed: newMessageCounts[printed](), publishers: [...]*pubProcess{{name: "manual", manual: true}, {name: "automatic"}}}
	// The group is owed only what comes after it exists.
	founder := openReader(t, groupConfig(t, c, c.Nodes[0]))
	check(t, founder.Close(t.Context()))
	for i, n := range []*testcluster.Node{c.Leader(), following.in(c)} {
		w.publishers[i].start(t, c, n)
		w.join(i, n)
	}
	return w
}

func (w *pubSubProcesses) join(i int, first *testcluster.Node) {
	heard := func(line []byte) { w.printed.add(parsePrinted(w.t, line)) }
	w.members[i] = startCommand(w.t, w.c, first, heard, "sub", "jobs/#", "--group", "workers", "--json")
}

// killSet is the processes that are killed together. Writers and readers are given by their index.
type killSet struct {
	node             role
	writers, readers []int
}

// round kills once the start of a burst has come all the way through, so that the rest is under way.
func (w *pubSubProcesses) round(burst int, dead killSet) {
	w.t.Helper()
	w.t.Logf("killing %+v", dead)
	var victim *testcluster.Node
	if dead.node != "" {
		victim = dead.node.in(w.c)
	}
	before := w.publishers[0].fed
	for _, f := range w.publishers {
		f.feed(before, before+burst/2)
	}
	w.printed.await(w.t, w.publishers[0].message(before+1))
	for _, f := range w.publishers {
		f.feed(f.fed, before+burst)
	}
	w.printed.await(w.t, w.publishers[0].message(before+burst/4))
	if victim != nil {
		victim.Kill()
	}
	for _, i := range dead.writers {
		w.publishers[i].kill()
	}
	for _, i := range dead.readers {
		w.members[i].kill()
	}
	// Clients come back on the leader and on a follower, where the next kills aim.
	leader := w.c.Leader()
	places := [...]*testcluster.Node{leader, w.c.Running(leader)[0]}
	for _, i := range dead.writers {
		w.publishers[i].start(w.t, w.c, places[i])
	}
	for _, i := range dead.readers {
		w.join(i, places[i])
	}
	if victim != nil {
		victim.Start()
	}
}

func randomKillSet() killSet {
	some := [][]int{nil, {0}, {1}, {0, 1}}
	return killSet{node: []role{"", leading, following}[rand.N(3)], writers: some[rand.N(4)], readers: some[rand.N(4)]}
}

func TestCommandsLoseNothingThroughKills(t *testing.T) {
	t.Parallel()
	both := []int{0, 1}
	burst, rounds := 1500, []killSet{
		{node: leading, readers: []int{1}},
		{writers: both, readers: []int{0}},
		{node: following},
		{node: leading, writers: both},
		{readers: both},
	}
	if testing.Short() {
		burst, rounds = 200, []killSet{{node: leading, writers: []int{1}, readers: []int{1}}}
	}
	for range *extraKills {
		rounds = append(rounds, randomKillSet())
	}
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	w := startPubSubProcesses(t, c)
	for _, dead := range rounds {
		w.round(burst, dead)
	}

	total := burst * len(rounds)
	for _, f := range w.publishers {
		if f.finish(); f.last != strconv.Itoa(total) {
			t.Errorf("the %s writer ended at number %s, want %d", f.name, f.last, total)
		}
		for n := 1; n <= total; n++ {
			w.printed.await(t, f.message(n))
		}
	}
	for _, member := range w.members {
		check(t, member.cmd.Process.Signal(os.Interrupt))
		member.finish()
	}
	c.AwaitSettled()
	c.AwaitEqualDigests()
	for _, f := range w.publishers {
		log := logged(t, c.Nodes[0], f.topic())
		for i, payload := range log {
			if payload != strconv.Itoa(i+1) {
				t.Fatalf("message %d of %s is %s", i+1, f.topic(), payload)
			}
		}
		if len(log) != total {
			t.Errorf("%s has %d messages, want %d", f.topic(), len(log), total)
		}
	}
}
