package island_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
)

func (s *site) connect(client, will string, delay entry.Expiry) {
	from := s.store
	if s.island != nil {
		from = s.island.Store
	}
	session, err := from.Session(client)
	must(s.t, err)
	s.append(entry.Entry{Client: client, Epoch: ident.Epoch{Version: s.clock.Next()}, Op: &entry.Connect{
		Previous: session.Epoch, SurvivesCutOff: true, AcceptedOnIsland: s.island != nil, Expiry: 3600,
		Will: &entry.Publish{Topic: "status", QoS: 1, Payload: []byte(will)}, WillDelay: delay,
	}})
}

// serve follows the log for d, with no cluster in reach.
func (s *site) serve(d time.Duration) {
	ctx, cancel := context.WithTimeout(s.t.Context(), d)
	defer cancel()
	if err := s.island.Follow(ctx); !errors.Is(err, context.DeadlineExceeded) {
		s.t.Fatalf("an island that is cut off ended with %v", err)
	}
}

// restartCutOff returns what the clients could have been sent once the island has been up for d.
func (s *site) restartCutOff(d time.Duration) []string {
	s.restart()
	s.cut()
	s.serve(d)
	return s.delivered
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestEachRunsWillsAreLoggedOnceHoweverOftenTheIslandRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.connect("a", "a1 gone", 0)
		s.publish("shipped")
		s.ship()
		s.connect("b", "b1 gone", 0)
		s.publish("run 1")

		expect(t, s.restartCutOff(time.Second), "run 1", "a1 gone", "b1 gone")
		s.connect("a", "a2 gone", 0)
		s.publish("run 2")
		all := []string{"run 1", "a1 gone", "b1 gone", "run 2", "a2 gone"}
		for range 3 {
			expect(t, s.restartCutOff(time.Second), all...)
		}

		// The heal, as the shipper goes about it.
		s.restart()
		for _, left := range s.ended {
			batch := entry.Batch{Origin: left.Origin, First: 1}
			must(t, left.Each(0, func(_ ident.Seq, encoded []byte) error { batch.Add(encoded); return nil }))
			s.commit(batch)
			s.commit(entry.Seal{Origin: left.Origin, DelaysDisconnects: true})
		}
		time.Sleep(time.Minute)
		s.commit(entry.Tick{})
		expect(t, s.delivered, all...)
	})
}

func TestDelayedWillIsLoggedByTheRunThatOutlastsItsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.connect("stays away", "gone", 10)
		s.connect("comes back", "never", 10)
		s.ship()
		expect(t, s.restartCutOff(9*time.Second))
		expect(t, s.restartCutOff(time.Second))
		s.connect("comes back", "later", 600)
		s.serve(10 * time.Second)
		expect(t, s.delivered, "gone")
		expect(t, s.restartCutOff(time.Minute), "gone")
	})
}

func TestWillOfARunThatLeftNoLogIsLoggedAndAnotherNodesIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.connect("own", "own gone", 0)
		s.ship()
		must(t, s.log.EndShipping().Remove())
		other := entry.Batch{Origin: ident.Origin{Node: "office", Incarnation: 9}, First: 1}
		other.Add(entry.Entry{Version: 2, Client: "far", Epoch: ident.Epoch{Version: 1}, Op: &entry.Connect{
			Expiry: 60, Will: &entry.Publish{Topic: "status", Payload: []byte("far gone")}, WillDelay: 1,
		}}.Append(nil))
		s.commit(other)
		s.commit(entry.Seal{Origin: other.Origin})
		for range 2 {
			expect(t, s.restartCutOff(5*time.Second), "own gone")
		}
	})
}

func TestIslandReshipsASealedLogAndKnowsItsGaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.publish("shipped")
		s.ship()
		s.publish("stranded")
		s.commit(entry.Seal{Origin: s.log.Origin()})

		s.restart()
		damaged := s.log.Origin()
		s.publish("lost")
		s.restart()
		logs, err := s.fsys.List("origin")
		must(t, errors.Join(err, s.fsys.Remove(s.fsys.PathJoin("origin", slices.Max(logs), "00000000000000000001.log"))))
		s.publish("kept")

		expect(t, s.restartCutOff(time.Second), "stranded", "kept")
		if lost := s.island.Origin(damaged.Incarnation).Lost; !slices.Equal(lost, state.Ranges{{First: 1, Last: 1}}) {
			t.Errorf("the island takes %v for lost", lost)
		}
	})
}

func TestASecondIslandOfOneLogDoesNotLogItsWillsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.cut()
		for _, will := range []string{"gone", "gone again"} {
			s.connect("device", will, 0)
			s.serve(time.Second)
		}
		expect(t, s.delivered, "gone")
		s.earlier, s.delivered = s.island.Reached(), nil
		must(t, s.island.Close())
		s.cut()
		s.serve(time.Second)
		expect(t, s.delivered, "gone")
	})
}
