package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// maxWindow keeps the PUBACKs that a publisher has yet to read within a socket's buffer.
	maxWindow     = 16384
	maxClients    = 1_000_000
	maxSize       = 64 * limits.MiB
	maxRate       = 100_000_000
	maxTopics     = 1_000_000_000
	maxProperties = 1000
	// maxDuration is within the keepalive, so that no client has to ping.
	maxDuration = 12 * time.Hour
)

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
	// MQTT5 has the clients speak MQTT 5 in place of 3.1.1. Each message then has Properties user properties.
	MQTT5      bool `json:"mqtt5,omitempty"`
	Properties int  `json:"properties,omitempty"`
	// Retain makes each message its topic's retained value.
	Retain bool `json:"retain,omitempty"`
	// Topics is how many topics the publishers go through, all together. Zero means one for each publisher.
	Topics int `json:"topics,omitempty"`
	// Members, unless it is zero, puts a shared group of so many in the place of each subscriber.
	Members int `json:"members,omitempty"`
	// Clean gives the subscribers sessions that end with their connections.
	Clean bool `json:"clean"`
	// Rate is the messages per second of all publishers together. Zero means as fast as they can.
	Rate int `json:"rate"`
	// Publishing ends after Count messages in all, or after Duration. Zero is no bound.
	Count    int           `json:"count"`
	Duration time.Duration `json:"-"`
	// Concurrency is how many clients connect at a time.
	Concurrency int `json:"concurrency"`
	// ConnectRate is how many clients start to connect each second. Zero means as fast as they can.
	ConnectRate int `json:"connect_rate,omitempty"`
	// SilenceTimeout is how long the broker may be silent before the missing deliveries count as lost.
	SilenceTimeout time.Duration `json:"-"`
	// Cleanup is the timeout for removing the run's sessions and retained values. Zero leaves them on the broker.
	Cleanup time.Duration `json:"-"`
	// Topic is the prefix of the run's topics.
	Topic string `json:"-"`
}

// Check returns an error if s cannot be run.
func (s Spec) Check() error {
	if _, err := ParseWorkload(string(s.Workload)); err != nil {
		return err
	}
	_, publishers, _ := s.shape()
	switch publishes := s.Workload.Publishes(); {
	case s.Clients < 1 || s.Clients > maxClients:
		return fmt.Errorf("the clients must number from 1 to %d", maxClients)
	case publishes && (s.Window < 1 || s.Window > maxWindow):
		return fmt.Errorf("the window must be from 1 to %d", maxWindow)
	case s.Size < stampBytes || s.Size > maxSize:
		return fmt.Errorf("the size must be from %d bytes, which number and time a message, to %d MiB", stampBytes, maxSize/limits.MiB)
	case s.QoS < 0 || s.QoS > 2:
		return errors.New("the QoS must be 0, 1 or 2")
	case s.Properties < 0 || s.Properties > maxProperties || s.Properties > 0 && !s.MQTT5:
		return fmt.Errorf("properties need MQTT 5, and may number %d at most", maxProperties)
	case s.Topics != 0 && (s.Topics < publishers || s.Topics > maxTopics):
		return fmt.Errorf("the topics must number from %d, which is one for each publisher, to %d", publishers, maxTopics)
	case s.Members < 0 || s.Members > maxClients:
		return fmt.Errorf("a group can have %d members at most", maxClients)
	case min(s.Rate, s.ConnectRate) < 0 || max(s.Rate, s.ConnectRate) > maxRate:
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
	case s.Workload == Pause && (s.QoS == 2 || s.Members > 0):
		return errors.New("its clients can fail over only at QoS 1, and outside a shared group")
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

func (s Spec) version() version {
	if s.MQTT5 {
		return mqtt5
	}
	return mqtt311
}
