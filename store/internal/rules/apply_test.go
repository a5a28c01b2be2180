package rules_test

import (
	"errors"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/store/internal/rules"
)

var errRead = errors.New("the read failed")

// failAt returns a hook that fails only the nth read, and counts the reads.
func failAt(n int, reads *int) func() error {
	return func() error {
		*reads++
		if *reads == n {
			return errRead
		}
		return nil
	}
}

// sessionLife returns a commit in which a client connects, subscribes, publishes and resumes, and its origin is sealed.
func sessionLife() entry.Commit {
	origin := ident.Origin{Node: "a", Incarnation: 1}
	first, second := ident.Epoch{Version: 1, Origin: 1}, ident.Epoch{Version: 2, Origin: 1}
	batch := entry.Batch{Origin: origin, First: 1}
	add := func(epoch ident.Epoch, op entry.Op) {
		batch.Add(entry.Entry{Version: 3, Client: "device", Epoch: epoch, Op: op}.Append(nil))
	}
	add(first, &entry.Connect{Expiry: entry.Never, Will: &entry.Publish{Topic: "will", Retain: true}, Producer: &entry.ProducerConnect{Name: "p"}})
	add(first, &entry.Subscribe{Filters: []entry.Filter{{Pattern: "t"}, {Pattern: "$share/g/t"}}})
	add(first, &entry.Publish{Topic: "t", QoS: 2, ID: 1, AwaitsQuorum: true, Numbering: &entry.Numbering{Producer: "p", Number: 1}})
	add(second, &entry.Connect{Previous: first})
	return entry.Commit{Commands: []entry.Command{batch, entry.Seal{Origin: origin}, entry.Tick{}}}
}

func TestEachFailedReadEndsTheCommitAtOnce(t *testing.T) {
	for n := 1; ; n++ {
		f, reads := newFixture(t), 0
		f.tables.beforeRead = failAt(n, &reads)
		_, err := f.Apply(1, sessionLife())
		if reads < n {
			f.check(err)
			if reads < 20 {
				t.Fatalf("the commit took only %d reads", reads)
			}
			return
		}
		if !errors.Is(err, errRead) || reads != n {
			t.Fatalf("read %d failed, and apply returned %v after %d reads", n, err, reads)
		}
	}
}

func TestEachFailedReadFailsLoading(t *testing.T) {
	f := newFixture(t)
	for n := 1; n <= 4; n++ { // the meta, the skips, the origins and the first timer
		f.tables.beforeRead = failAt(n, new(int))
		if _, err := rules.New(f.tables, nil, nil); !errors.Is(err, errRead) {
			t.Errorf("read %d failed, and New returned %v", n, err)
		}
	}
}

func TestApplyLetsOtherPanicsThrough(t *testing.T) {
	f := newFixture(t)
	f.tables.beforeRead = func() error { panic("a bug") }
	defer func() {
		if r := recover(); r != "a bug" {
			t.Errorf("recovered %v", r)
		}
	}()
	_, _ = f.Apply(1, sessionLife())
}
