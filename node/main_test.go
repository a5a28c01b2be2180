package node_test

import (
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestMain(m *testing.M) {
	defer mqtttest.UseTempConfigDir()()
	m.Run()
}
