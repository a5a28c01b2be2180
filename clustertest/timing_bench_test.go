package clustertest_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// samples are reported in place of the time per iteration, which is mostly set-up.
type samples map[string][]time.Duration

func (s samples) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for name, taken := range s {
		slices.Sort(taken)
		b.ReportMetric(taken[len(taken)/2].Seconds()*1000, name+"-median-ms")
		b.ReportMetric(taken[len(taken)-1].Seconds()*1000, name+"-max-ms")
	}
}

// BenchmarkLateness reports how long after it is due a follower shows a delayed
// will, an expired session and an expired message. The leader is left alone, or
// killed well before that, or just before it, which is the worst case. The message
// is looked for by subscribing, so its figure includes any election. Run it
// with -benchtime=10x.
func BenchmarkLateness(b *testing.B) {
	const seconds = 4
	for _, kill := range []time.Duration{0, 3 * time.Second, 50 * time.Millisecond} {
		name := "leader killed " + kill.String() + " before"
		if kill == 0 {
			name = "steady"
		}
		b.Run(name, func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3})
			late := samples{}
			for i := 0; b.Loop(); i++ {
				leader := c.Leader()
				follower := c.Running(leader)[0]
				ts := setTimers(b, follower, strconv.Itoa(i), seconds)
				if kill > 0 {
					time.Sleep(time.Until(ts.due().Add(-kill)))
					leader.Kill()
				}
				time.Sleep(time.Until(ts.due()))
				for running := slices.Clone(timerKinds); len(running) > 0; time.Sleep(time.Millisecond) {
					running = slices.DeleteFunc(running, func(kind string) bool {
						over := ts.over(follower, kind)
						if over {
							late[kind] = append(late[kind], time.Since(ts.due()))
						}
						return over
					})
				}
				if kill > 0 {
					leader.Start()
				}
			}
			late.report(b)
		})
	}
}

// BenchmarkWillOfADeadNode reports the time from kill -9 to the will.
func BenchmarkWillOfADeadNode(b *testing.B) {
	for _, r := range []role{following, leading} {
		b.Run(string(r), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3})
			awaitWatches(b, c)
			taken := samples{}
			for b.Loop() {
				victim := r.in(c)
				watcher := watch(b, c.Running(victim)[0], "device")
				mqtttest.Connect(b, victim.MQTT, withWill("device", 0))
				began := time.Now()
				victim.Kill()
				watcher.ExpectPayloads("offline")
				taken["will"] = append(taken["will"], time.Since(began))
				watcher.Disconnect()
				victim.Start()
			}
			taken.report(b)
		})
	}
}

// BenchmarkTakeover reports the time to CONNACK for a session that is connected
// to another node, which is alive or has just been killed.
func BenchmarkTakeover(b *testing.B) {
	for _, from := range []struct {
		fate string
		role role
	}{{"live", following}, {"dead", following}, {"dead", leading}} {
		b.Run(from.fate+" "+string(from.role), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: 3})
			awaitWatches(b, c)
			device := mqtttest.Options{ID: "device", Version: 5, Persistent: true}
			taken := samples{}
			for b.Loop() {
				old := from.role.in(c)
				next := c.Running(old, c.Leader())[0]
				first := mqtttest.Connect(b, old.MQTT, device)
				if from.fate == "dead" {
					old.Kill()
				}
				began := time.Now()
				second := resume(b, next, device)
				taken["connack"] = append(taken["connack"], time.Since(began))
				first.Close()
				second.Disconnect()
				if from.fate == "dead" {
					old.Start()
					c.AwaitSettled()
				}
			}
			taken.report(b)
		})
	}
}
