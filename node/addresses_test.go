package node_test

import "testing"

func TestEveryListenerServesEachOfItsAddresses(t *testing.T) {
	t.Parallel()
	const two = anyPort + ", " + anyPort
	config := newConfig(t, "a")
	config.MQTT, config.MQTTS, config.WS, config.WSS, config.HTTP, config.HTTPS, config.Cluster = two, two, two, two, two, two, two
	config.AdminTokenFile = newFile(t, firstToken)
	b := &proxiedNode{trust: giveCertificate(t, &config)}
	b.log.attachTo(t, &config)
	n := start(t, config)
	for _, listener := range allListeners {
		addrs := n.Addrs(listener)
		if len(addrs) != 2 {
			t.Fatalf("%s listens on %q", listener, addrs)
		}
		b.log.await(t, " "+listener+"="+addrs[0]+","+addrs[1]+" ")
		for _, addr := range addrs {
			b.addrs = map[string]string{listener: addr}
			if _, served := b.tryListener(t, listener, "", addr); !served {
				t.Errorf("%s does not serve at %s", listener, addr)
			}
		}
	}

	cluster := n.Addrs("cluster")
	if got := statusAs(t, n, firstToken).Members[0].Address; got != cluster[0] || got != n.ClusterAddr() {
		t.Errorf("the node advertises %s, want the first of %q", got, cluster)
	}
	peer := newConfig(t, "b")
	peer.Join = cluster[1:]
	must(t, start(t, peer).Close())
}

func TestEachAddressOfAListIsChecked(t *testing.T) {
	t.Parallel()
	busy := holdPort(t).Addr().String()
	for addrs, want := range map[string]string{
		anyPort + ",1883":        `--mqtt "1883": want host:port`,
		anyPort + ",192.0.2.1:0": "--mqtt 192.0.2.1:0 would be open",
		anyPort + "," + busy:     busy,
		",":                      `--mqtt ",": want host:port`,
	} {
		config := newConfig(t, "a")
		config.MQTT = addrs
		expectRefusal(t, config, want)
	}
}
