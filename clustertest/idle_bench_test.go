package clustertest_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// BenchmarkIdleConnections reports what a quiet client with one subscription adds to a node's resident memory, over
// each transport, for this build and for the previous release. It needs Linux, and a limit of 20,000 open files.
func BenchmarkIdleConnections(b *testing.B) {
	for _, scheme := range mqtttest.Schemes {
		b.Run(scheme+"/current", func(b *testing.B) { idleConnections(b, scheme, testcluster.Binary(b)) })
		b.Run(scheme+"/release", func(b *testing.B) { idleConnections(b, scheme, testcluster.PreviousRelease(b)) })
	}
}

func idleConnections(b *testing.B, scheme, binary string) {
	// A node that may open 20,000 files takes just over 14,000 connections.
	const clients, atOnce, quietFor = 14_000, 100, 3 * time.Second
	cert := mqtttest.NewCertificate(b)
	flags := []string{"--tls-cert", mqtttest.TempFile(b, string(cert.CertPEM)), "--tls-key", mqtttest.TempFile(b, string(cert.KeyPEM))}
	addrs := map[string]string{}
	for _, other := range mqtttest.Schemes[1:] {
		addrs[other] = testcluster.ReserveAddr(b)
		flags = append(flags, "--"+other, addrs[other])
	}
	n := testcluster.Start(b, testcluster.Options{Nodes: 1, Binary: binary, Flags: flags}).Nodes[0]
	addrs["mqtt"] = n.MQTT

	before := n.PrivateMemory()
	for first := 0; first < clients; first += atOnce {
		var group [atOnce]*mqtttest.Client
		for i := range group {
			id := "device-" + strconv.Itoa(first+i)
			c := mqtttest.NewClient(b, mqtttest.Dial(b, scheme, addrs[scheme], cert.Client), 0)
			c.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: id, Keepalive: 600}))
			c.Queue(packets.Packet{
				FixedHeader: packets.FixedHeader{Type: packets.Subscribe, Qos: 1}, PacketID: 1,
				Filters: packets.Subscriptions{{Filter: "commands/" + id, Qos: 1}},
			})
			if err := c.Flush(); err != nil {
				b.Fatal(err)
			}
			group[i] = c
		}
		for _, c := range group {
			c.Expect(packets.Connack)
			c.Expect(packets.Suback)
		}
	}
	time.Sleep(quietFor)
	b.ReportMetric(float64(n.PrivateMemory()-before)/clients/limits.KiB, "KiB/connection")
	b.ReportMetric(0, "ns/op")
}
