package consensus

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/raftnet"
)

// commitEarly has a follower apply a commit that its leader never learns to be committed, and stops the leader.
func (c *cluster) commitEarly(leader, follower *node) {
	c.t.Helper()
	index := leader.propose()
	if !follower.hasApplied(index) || leader.raft.CommitIndex() >= index {
		c.t.Fatalf("of entry %d: the follower has applied up to %d, and the leader has committed up to %d", index, follower.store.Head().Index, leader.raft.CommitIndex())
	}
	leader.stop()
	c.heal()
}

// expectNoLeader waits for many election timeouts.
func (c *cluster) expectNoLeader(among ...*node) {
	c.t.Helper()
	time.Sleep(20 * electionTimeout)
	for _, n := range among {
		if n.Leads() {
			c.t.Fatalf("%s leads without the entry that was applied", n.id)
		}
	}
}

func TestEarlyCommitOutlivesItsLeader(t *testing.T) {
	for name, next := range map[string]func(a, b *node){
		"the follower goes on":             func(_, _ *node) {},
		"the follower restarts":            func(_, b *node) { b.stop(); b.start(nil) },
		"the leader replaces the follower": func(a, b *node) { b.stop(); a.start(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, "ABC", func(c *cluster, nodes []*node) {
				a, b := nodes[0], nodes[1]
				c.cut(a, nodes[2])
				c.network.set(a.routeTo(b), answersLost)
				c.commitEarly(a, b)
				next(a, b)
				c.converge()
			})
		})
	}
}

// This is figure 8 of the Raft paper: an entry of an earlier term can be replaced, however many nodes have it.
func TestEntryOfAnEarlierTermIsCommittedEarlyOnlyWithOneOfThisTerm(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a, b := nodes[0], nodes[1]
		c.cut(a, nodes[1:]...)
		c.cut(b, nodes[2])
		earlier := a.propose()
		c.await("the leader steps down", func() bool { return !a.Leads() })

		// The new term's first entry is slow to be written, so the earlier entry reaches the follower alone.
		a.syncDelay.Store(int64(electionTimeout / 2))
		c.heal()
		c.cut(nodes[2], a, b)
		c.await("the follower has the earlier entry", func() bool { return b.raft.LastIndex() >= earlier })
		var log raft.Log
		must(c.t, b.log.GetLog(b.raft.LastIndex(), &log))
		if log.Index != earlier || log.Term >= a.raft.CurrentTerm() {
			c.t.Fatalf("the follower's log ends with entry %d of term %d", log.Index, log.Term)
		}
		if b.hasApplied(earlier) || a.transport.CompletesQuorum(b.id, &raft.AppendEntriesRequest{Term: a.raft.CurrentTerm(), Entries: []*raft.Log{&log}}) {
			c.t.Error("two copies of an entry of an earlier term count as a commit")
		}

		c.network.set(a.routeTo(b), answersLost)
		c.await("the follower applies the earlier entry", func() bool { return b.hasApplied(earlier) })
		if a.raft.CommitIndex() >= earlier {
			c.t.Fatal("the leader has committed the entry itself")
		}
		a.stop()
		c.heal()
		c.converge()
	})
}

func TestEarlyCommitAfterAVoterIsRemovedOutlivesItsLeader(t *testing.T) {
	inCluster(t, "ABCD", func(c *cluster, nodes []*node) {
		a, b, removed := nodes[0], nodes[1], nodes[3]
		c.cut(a, nodes[2:]...)
		c.network.set(a.routeTo(b), answersLost)
		a.raft.RemoveServer(raft.ServerID(removed.id), 0, 0)
		synctest.Wait()
		c.commitEarly(a, b)

		// The other two know nothing of the removal, and are no majority of the four.
		b.stop()
		c.expectNoLeader(nodes[2:]...)
		b.start(nil)
		if c.converge().IsMember(removed.id) {
			c.t.Error("the removal was lost")
		}
	})
}

func TestNothingIsCommittedEarlyOnceAFourthVoterIsLogged(t *testing.T) {
	inCluster(t, "ABCd", func(c *cluster, nodes []*node) {
		a, b := nodes[0], nodes[1]
		c.cut(a, nodes[2:]...)
		c.network.set(a.routeTo(b), answersLost)
		last := a.raft.LastIndex()
		id, addr := raftnet.Server(nodes[3].id)
		a.raft.AddVoter(id, addr, 0, 0)
		if index := a.propose(); b.raft.LastIndex() != index || b.raft.CommitIndex() > last {
			c.t.Errorf("after entry %d, the follower has entry %d and has committed entry %d", last, b.raft.LastIndex(), b.raft.CommitIndex())
		}
		a.stop()
		c.heal()
		c.converge()
	})
}

// A follower whose disk is full refuses to cut its tail. Each refusal makes the leader start one
// entry earlier, until a request holds only entries that the follower has, and succeeds.
func TestFollowerCommitsOnlyWhatTheRequestHasMatched(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a := nodes[0]
		for range limits.CommitsPerRequest {
			must(c.t, a.commit())
		}
		c.converge()
		c.cut(a, nodes[1:]...)
		stale := a.propose()
		a.log.SetFull(syscall.ENOSPC)
		must(c.t, c.awaitLeader(nodes[1:]...).commit())
		c.heal()
		if time.Sleep(2 * time.Minute); a.hasApplied(stale) {
			c.t.Errorf("the former leader applied entry %d, which no other node has", stale)
		}
		a.log.SetFull(nil)
		c.converge()
	})
}

// Raft reads no answer after the first refusal, but may go on sending.
func TestPipelineFailsAfterARefusalAndDoesNotBlock(t *testing.T) {
	inCluster(t, "AB", func(c *cluster, nodes []*node) {
		a := nodes[0]
		p, err := a.transport.AppendEntriesPipeline(raftnet.Server(nodes[1].id))
		must(c.t, err)
		defer p.Close()
		term, beyond := a.raft.CurrentTerm(), a.raft.LastIndex()+1
		send := func() error {
			beyond++
			_, err := p.AppendEntries(&raft.AppendEntriesRequest{RPCHeader: a.transport.Header(), Term: term, PrevLogEntry: beyond, PrevLogTerm: term, LeaderCommitIndex: beyond}, new(raft.AppendEntriesResponse))
			return err
		}
		must(c.t, send())
		if answer := <-p.Consumer(); answer.Response().Success {
			c.t.Fatal("the follower took a request that leaves a gap")
		}
		failed := make(chan struct{})
		go func() {
			defer close(failed)
			for err := error(nil); err == nil; {
				err = send()
			}
		}()
		select {
		case <-failed:
		case <-time.After(time.Minute):
			c.t.Error("the sender is blocked, so this follower would get no more entries")
		}
	})
}

// Raft's senders outlive their term for a moment, and may read a log that the next leader is replacing.
func TestDeposedLeaderSendsNothingUnderItsOldTerm(t *testing.T) {
	inCluster(t, "ABC", func(c *cluster, nodes []*node) {
		a, b := nodes[0], nodes[1]
		term, last := a.raft.CurrentTerm(), a.raft.LastIndex()
		id, addr := raftnet.Server(b.id)
		p, err := a.transport.AppendEntriesPipeline(id, addr)
		must(c.t, err)
		defer p.Close()
		nodes[2].send(a, raft.AppendEntriesRequest{Term: term + 1})
		synctest.Wait()
		req := raft.AppendEntriesRequest{
			RPCHeader: a.transport.Header(), Term: term, PrevLogEntry: last, PrevLogTerm: term,
			Entries: []*raft.Log{{Index: last + 1, Term: term + 1, Type: raft.LogNoop}},
		}
		_, pipelineErr := p.AppendEntries(&req, new(raft.AppendEntriesResponse))
		if err := a.transport.AppendEntries(id, addr, &req, new(raft.AppendEntriesResponse)); err == nil || pipelineErr == nil || b.raft.LastIndex() != last {
			c.t.Errorf("the sends gave %v and %v, and the follower's log went from entry %d to %d", pipelineErr, err, last, b.raft.LastIndex())
		}
	})
}
