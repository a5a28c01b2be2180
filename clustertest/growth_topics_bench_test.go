package clustertest_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

var mostTopics = flag.Int("topics.most", 1e6, "the most topics that BenchmarkTopics goes up to, such as 10000000")

// BenchmarkTopics has 100 publishers write retained values of 64 bytes to topics that they pick at random from a thousand,
// then from a million, and then from ten million. It gives each rate as a ratio to the first.
func BenchmarkTopics(b *testing.B) {
	for _, nodes := range []int{1, 3} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			c := testcluster.Start(b, testcluster.Options{Nodes: nodes, Flags: []string{"--retention-size", "20GiB"}})
			had, firstRate := 0, 0.0
			for _, topics := range []int{1e3, 1e6, 1e7} {
				if topics > *mostTopics {
					break
				}
				retainValues(b, c, had, topics)
				had = topics
				// So many messages take the tables through a whole round of compactions.
				messages := max(1_200_000, topics/2) / *growthDivisor
				cost := spreadLoad{publishers: 100, window: 16, messages: messages, message: func(int, int) packets.Packet {
					return deviceState(rand.IntN(topics))
				}}.run(b, c)
				f, rate := figures{}, float64(messages)/cost.elapsed.Seconds()
				if firstRate == 0 {
					firstRate = rate
				}
				cost.addTo(f)
				f.add("ratio", rate/firstRate)
				f.add("tables-B/topic", float64(tableBytes(b, c.Nodes[0]))/float64(topics))
				f.report(b, fmt.Sprint("topics=", topics))
			}
		})
	}
}
