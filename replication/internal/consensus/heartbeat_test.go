package consensus

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/replication/internal/forward"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
)

func TestLeaderWritesNothingUnderTheTermOfAHeartbeatThatDeposesIt(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a, b := nodes[0], nodes[1]
		term, last := a.raft.CurrentTerm(), a.raft.LastIndex()
		c.cut(a, nodes[2])
		c.network.set(a.routeTo(b), refused)
		b.send(a, raft.AppendEntriesRequest{Term: term + 1})
		synctest.Wait()
		if a.propose() != last {
			c.t.Errorf("the deposed leader of term %d wrote %s", term, a.entryAt(last+1))
		}
		c.cut(a, b)
		must(c.t, c.awaitLeader(nodes[1:]...).commit())
		c.heal()
		c.converge()
	})
}

// Whatever the main thread has read about its term and its state must hold until it acts on that.
func TestHeartbeatChangesNothingWhileTheMainThreadIsBusy(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a, b := nodes[0], nodes[1]
		term := b.raft.CurrentTerm()
		snapshot := a.streamSnapshot(b)
		contact := b.raft.LastContact()
		time.Sleep(electionTimeout)
		for _, sent := range []uint64{term, term + 1} {
			if resp := nodes[2].send(b, raft.AppendEntriesRequest{Term: sent}); !resp.Success || resp.Term != sent {
				c.t.Errorf("in term %d, a heartbeat of term %d got the answer %+v", term, sent, resp)
			}
		}
		synctest.Wait()
		if _, leader := b.raft.LeaderWithID(); b.raft.CurrentTerm() != term || string(leader) != string(a.id) || !b.raft.LastContact().Equal(contact) {
			c.t.Errorf("heartbeats reached Raft beside its main thread: it has term %d and the leader %s", b.raft.CurrentTerm(), leader)
		}
		must(c.t, snapshot(true))
		c.converge()
	})
}

// streamSnapshot starts to send the node's state to a follower, and leaves that follower's main
// thread waiting for the second half. The function that it returns sends that half, or breaks off.
func (n *node) streamSnapshot(to *node) (finish func(whole bool) error) {
	t := n.cluster.t
	stream, size, err := n.store.Export()
	must(t, err)
	data, err := io.ReadAll(stream)
	must(t, err)
	must(t, stream.Close())
	req := &raft.InstallSnapshotRequest{
		RPCHeader: n.transport.Header(), SnapshotVersion: raft.SnapshotVersionMax, Term: n.raft.CurrentTerm(), Size: size,
		LastLogIndex: n.raft.LastIndex(), LastLogTerm: n.raft.CurrentTerm(),
		Configuration: raft.EncodeConfiguration(configurationOf(n.Members())), ConfigurationIndex: 1,
	}
	rest, sender := io.Pipe()
	done := make(chan error, 1)
	go func() {
		id, addr := raftnet.Server(to.id)
		done <- n.transport.NetworkTransport.InstallSnapshot(id, addr, req, new(raft.InstallSnapshotResponse), io.MultiReader(bytes.NewReader(data[:size/2]), rest))
	}()
	synctest.Wait()
	return func(whole bool) error {
		if whole {
			_, _ = sender.Write(data[size/2:]) // done tells of a failure
			_ = sender.Close()
		} else {
			sender.CloseWithError(io.ErrUnexpectedEOF)
		}
		return <-done
	}
}

func TestBusyFollowerKeepsItsLeaderAndIsHeard(t *testing.T) {
	const busyFor = raftnet.IOTimeout / 2
	for name, occupy := range map[string]func(leader, follower *node) (finish func() error){
		"a slow sync": func(leader, follower *node) func() error {
			follower.syncDelay.Store(int64(busyFor))
			proposal := leader.submit(leader.ctx, forward.Encode(entry.Barrier{}))
			return func() error { _, err := proposal(); return err }
		},
		"a slow snapshot": func(leader, follower *node) func() error {
			finish := leader.streamSnapshot(follower)
			return func() error { return finish(true) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			// With two voters, the leader's lease rests on the busy follower alone.
			inCluster(t, "AB", func(c *cluster, nodes []*node) {
				a, b := nodes[0], nodes[1]
				check, finish := c.expectNoElection(), occupy(a, b)
				for range busyFor / electionTimeout {
					if time.Sleep(electionTimeout); time.Since(a.Heard(b.id)) >= electionTimeout {
						c.t.Fatalf("the leader has not heard its follower for %v", time.Since(a.Heard(b.id)))
					}
				}
				must(c.t, finish())
				time.Sleep(4 * electionTimeout)
				c.converge()
				check()
			})
		})
	}
}

func TestSlowSnapshotThatBreaksOffStartsNoElection(t *testing.T) {
	inCluster(t, "AB", func(c *cluster, nodes []*node) {
		a, b := nodes[0], nodes[1]
		term := a.Term()
		for range 10 { // Raft picks at random between its overdue timer and the waiting heartbeat
			finish := a.streamSnapshot(b)
			time.Sleep(4 * electionTimeout)
			if finish(false) == nil {
				c.t.Fatal("half a snapshot was installed")
			}
			time.Sleep(4 * electionTimeout)
		}
		if c.converge() != a || a.Term() != term {
			c.t.Errorf("the term went from %d to %d", term, a.Term())
		}
	})
}

func TestFollowerOfALaterTermDoesNotRenewTheLease(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a, b := nodes[0], nodes[1]
		c.cut(nodes[2], a)
		heartbeat := &raft.AppendEntriesRequest{RPCHeader: a.transport.Header(), Term: a.raft.CurrentTerm()}
		id, addr := raftnet.Server(b.id)
		must(c.t, a.transport.AppendEntries(id, addr, heartbeat, new(raft.AppendEntriesResponse)))
		nodes[2].send(b, raft.AppendEntriesRequest{Term: heartbeat.Term + 1})
		synctest.Wait()
		// Raft takes a heartbeat that returns no error for contact, whatever the answer says.
		if a.transport.AppendEntries(id, addr, heartbeat, new(raft.AppendEntriesResponse)) == nil {
			c.t.Error("a follower that has moved on to a later term counts towards the lease")
		}
	})
}
