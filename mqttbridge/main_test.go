// These tests take a bridge through races step by step. Package conformance tests the rules of MQTT.

package mqttbridge_test

import (
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

const (
	v311 = 4
	v5   = 5

	maxPacketSize = limits.MiB
)

// persistent is the options of a new persistent session.
func persistent(version byte) mqtttest.Options {
	return mqtttest.Options{ID: mqtttest.Unique(), Version: version, Persistent: true}
}

type seen = mqtttest.Delivery

func fresh(payload string) seen { return seen{Payload: payload, QoS: 1} }
func again(payload string) seen { return seen{Payload: payload, QoS: 1, Dup: true} }
