package bench

import (
	"fmt"
	"strings"
	"time"
)

// Workload names a shape of load.
type Workload string

// The workloads, which docs/bench.md defines. Those that start with Suite follow EMQ's Open MQTT Benchmark Suite.
const (
	FanIn        Workload = "fan-in"
	Pairs        Workload = "pairs"
	FanOut       Workload = "fan-out"
	FanOut0      Workload = "fan-out-0"
	Backlog      Workload = "backlog"
	Latency      Workload = "latency"
	Connect      Workload = "connect"
	Pause        Workload = "pause"
	Fleet        Workload = "fleet"
	SuitePairs   Workload = "suite-pairs"
	SuiteFanOut  Workload = "suite-fan-out"
	SuiteGroup   Workload = "suite-group"
	SuiteConnect Workload = "suite-connect"
)

// ShortWorkloads returns the workloads that take a few seconds each, and need nothing of the user while they run.
func ShortWorkloads() []Workload {
	return []Workload{FanIn, Pairs, FanOut, FanOut0, Backlog, Latency, Connect}
}

// Workloads returns every workload.
func Workloads() []Workload {
	return append(ShortWorkloads(), Pause, Fleet, SuitePairs, SuiteFanOut, SuiteGroup, SuiteConnect)
}

// ParseWorkload finds a workload by its name.
func ParseWorkload(name string) (Workload, error) {
	var names []string
	for _, w := range Workloads() {
		if string(w) == name {
			return w, nil
		}
		names = append(names, string(w))
	}
	return "", fmt.Errorf("no workload is called %.80q: choose from %s", name, strings.Join(names, ", "))
}

// Publishes reports whether the workload measures messages. The others measure connects.
func (w Workload) Publishes() bool { return w != Connect && w != SuiteConnect }

// Spec returns the workload's defaults.
func (w Workload) Spec() Spec {
	s := Spec{
		Workload: w, Size: 256, QoS: 1, Duration: 5 * time.Second, Concurrency: 16,
		SilenceTimeout: 10 * time.Second, Cleanup: 30 * time.Second, Topic: "bench",
	}
	if strings.HasPrefix(string(w), "suite-") {
		s.Size, s.Clean, s.Window, s.Duration, s.Concurrency = 16, true, 16, 30*time.Second, 100
	}
	switch w {
	case FanIn:
		s.Clients, s.Window, s.Ahead = 100, 16, 512
	case Pairs:
		s.Clients, s.Window, s.Ahead = 200, 1, 16
	case FanOut:
		s.Clients, s.Window, s.Ahead = 200, 64, 256
	case FanOut0:
		s.Clients, s.Window, s.Ahead, s.QoS = 200, 64, 1024, 0
	case Backlog:
		s.Clients, s.Window, s.Count, s.Duration = 100, 16, 100_000, 30*time.Second
	case Latency:
		s.Clients, s.Window, s.Rate = 1, 1024, 1000
	case Connect:
		// More at a time would overflow a listen queue of 100, such as Mosquitto's, and measure TCP's one-second retry.
		s.Clients, s.Concurrency, s.Duration = 5000, 100, 10*time.Second
	case Pause:
		s.Clients, s.Window, s.Rate, s.Duration = 3, 1, 300, 20*time.Second
	case Fleet:
		s.Clients, s.Window, s.Size, s.Retain, s.Duration, s.Concurrency = 10_000, 1, 64, true, 30*time.Second, 100
	case SuitePairs:
		s.Clients = 50_000
	case SuiteFanOut:
		s.Clients, s.Rate = 1000, 250
	case SuiteGroup:
		s.Clients, s.MQTT5 = 50_000, true
	case SuiteConnect:
		s.Clients, s.Window, s.ConnectRate, s.Concurrency, s.Duration = 1_000_000, 0, 5000, 1000, 5*time.Minute
	}
	return s.WithClients(s.Clients)
}

// WithClients returns s for another number of clients. It also sets whatever the workload defines by that number.
func (s Spec) WithClients(clients int) Spec {
	s.Clients = clients
	switch s.Workload {
	case Fleet:
		s.Rate = max(clients/10, 1)
	case SuitePairs:
		s.Rate = clients
	case SuiteGroup:
		s.Rate, s.Members = clients, max(clients/100, 1)
	default:
	}
	return s
}

// layout says which publishers each receiver hears. A receiver is one subscriber, or the members of one shared group.
type layout int

const (
	// allToOne has one receiver, which subscribes with a wildcard.
	allToOne layout = iota
	// oneToOne has a receiver for each publisher.
	oneToOne
	// allToAll has many receivers, each with a subscription for each of a few publishers.
	allToAll
)

func (s Spec) shape() (_ layout, publishers, receivers int) {
	switch s.Workload {
	case Pairs, SuitePairs:
		return oneToOne, s.Clients, s.Clients
	case FanOut, FanOut0:
		return allToAll, 1, s.Clients
	case SuiteFanOut:
		return allToAll, 5, s.Clients
	case Connect, SuiteConnect:
		return allToAll, 0, s.Clients
	default:
		return allToOne, s.Clients, 1
	}
}

// connections is how many connections a run holds at once.
func (s Spec) connections() int {
	_, publishers, receivers := s.shape()
	if !s.Workload.Publishes() {
		return receivers
	}
	return publishers + receivers*max(s.Members, 1)
}
