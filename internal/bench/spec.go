package bench

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Workload names a shape of load.
type Workload string

// The workloads, which docs/bench.md defines.
const (
	FanIn   Workload = "fan-in"
	Pairs   Workload = "pairs"
	FanOut  Workload = "fan-out"
	FanOut0 Workload = "fan-out-0"
	Backlog Workload = "backlog"
	Latency Workload = "latency"
	Connect Workload = "connect"
	Pause   Workload = "pause"
)

const (
	// maxWindow keeps the PUBACKs that a publisher has yet to read within a socket's buffer.
	maxWindow  = 16384
	maxClients = 1_000_000
	maxSize    = 64 * limits.MiB
	maxRate    = 100_000_000
	// maxDuration is within the keepalive, so that no client has to ping.
	maxDuration = 12 * time.Hour
)

// Workloads returns every workload.
func Workloads() []Workload {
	return []Workload{FanIn, Pairs, FanOut, FanOut0, Backlog, Latency, Connect, Pause}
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

// Spec describes the load of one run.
type Spec struct {
	Workload Workload `json:"workload"`
	// Clients is the number of publishers, subscribers or pairs, whichever the workload has many of.
	Clients int `json:"clients"`
	// Window bounds a publisher's unacknowledged messages.
	Window int `json:"window"`
	// Ahead bounds how far a publisher gets ahead of its slowest subscriber. Zero is no bound.
	Ahead int `json:"ahead"`
	// Size is that of each payload, in bytes.
	Size int `json:"size"`
	QoS  int `json:"qos"`
	// Clean gives the subscribers sessions that end with their connections.
	Clean bool `json:"clean"`
	// Rate is the messages per second of all publishers together. Zero means as fast as they can.
	Rate int `json:"rate"`
	// Publishing ends after Count messages in all, or after Duration. Zero is no bound.
	Count    int           `json:"count"`
	Duration time.Duration `json:"-"`
	// Concurrency is how many clients connect at a time.
	Concurrency int `json:"concurrency"`
	// SilenceTimeout is how long the broker may be silent before the missing deliveries count as lost.
	SilenceTimeout time.Duration `json:"-"`
	// Cleanup is the timeout for removing the run's sessions. Zero leaves them on the broker.
	Cleanup time.Duration `json:"-"`
	// Topic is the prefix of the run's topics.
	Topic string `json:"-"`
}

// Spec returns the workload's defaults.
func (w Workload) Spec() Spec {
	s := Spec{
		Workload: w, Size: 256, QoS: 1, Duration: 5 * time.Second, Concurrency: 16,
		SilenceTimeout: 10 * time.Second, Cleanup: 30 * time.Second, Topic: "bench",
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
	}
	return s
}

// Check returns an error if s cannot be run.
func (s Spec) Check() error {
	if _, err := ParseWorkload(string(s.Workload)); err != nil {
		return err
	}
	switch publishes := s.Workload != Connect; {
	case s.Clients < 1 || s.Clients > maxClients:
		return fmt.Errorf("the clients must number from 1 to %d", maxClients)
	case publishes && (s.Window < 1 || s.Window > maxWindow):
		return fmt.Errorf("the window must be from 1 to %d", maxWindow)
	case s.Size < stampBytes || s.Size > maxSize:
		return fmt.Errorf("the size must be from %d bytes, which number and time a message, to %d MiB", stampBytes, maxSize/limits.MiB)
	case s.QoS != 0 && s.QoS != 1:
		return errors.New("the QoS must be 0 or 1")
	case s.Rate < 0 || s.Rate > maxRate:
		return fmt.Errorf("the rate must be at most %d", maxRate)
	case s.Ahead < 0 || s.Count < 0 || s.Duration < 0 || s.Cleanup < 0:
		return errors.New("no bound can be negative")
	case s.Duration > maxDuration:
		return fmt.Errorf("the duration must be at most %.0f hours", maxDuration.Hours())
	case publishes && s.Count == 0 && s.Duration == 0:
		return errors.New("a count or a duration must end the run")
	case s.Concurrency < 1 || s.SilenceTimeout <= 0:
		return errors.New("the concurrency and the patience must be above 0")
	case (s.Workload == Backlog || s.Workload == Pause) && (s.QoS == 0 || s.Clean):
		return errors.New("it needs QoS 1 and a persistent session")
	case s.Workload == Backlog && s.Ahead > 0:
		return errors.New("its subscriber is offline, so nothing can bound how far the publishers get ahead")
	case s.Workload == Pause && s.Rate > 0 && (s.Window > 1 || s.Rate < s.Clients):
		return errors.New("to time each acknowledgement at a set rate, it needs a window of 1 and a message a second for each client")
	}
	if err := topic.CheckName(s.Topic); err != nil {
		return fmt.Errorf("topic %.80q: %w", s.Topic, err)
	}
	if len(s.Topic) > limits.KiB {
		return fmt.Errorf("the topic must be at most %d bytes long", limits.KiB)
	}
	return nil
}

func (s Spec) publishers() int {
	switch s.Workload {
	case Connect:
		return 0
	case FanOut, FanOut0:
		return 1
	default:
		return s.Clients
	}
}

func (s Spec) subscribers() int {
	switch s.Workload {
	case Pairs, FanOut, FanOut0, Connect:
		return s.Clients
	default:
		return 1
	}
}
