package mqttbridge_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/eventually"
	"github.com/braidmq/braidmq/internal/mqtttest"
)

func TestMQTT_3_1_4_PacketsMayFollowConnectAtOnce(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		topic, c := unique(), mqtttest.Open(t, nodes[1], version)
		c.Queue(mqtttest.ConnectPacket(device(version)))
		c.QueueWithID(mqtttest.SubscribePacket(mqtttest.Filter(topic)))
		c.Queue(mqtttest.AtQoS0(mqtttest.Message(topic, "early")))
		for _, want := range []byte{packets.Connack, packets.Suback, packets.Publish} {
			if pk, err := c.Read(); err != nil || pk.FixedHeader.Type != want {
				t.Fatalf("got %s (%v), want %s", packets.PacketNames[pk.FixedHeader.Type], err, packets.PacketNames[want])
			}
		}
	})
}

func TestQoS0BeforeAHangUpIsDelivered(t *testing.T) {
	topic, sub, pub := unique(), visitor(t, 1, v311), visitor(t, 0, v311)
	sub.Subscribe(mqtttest.Filter(topic))
	pub.Publish(mqtttest.AtQoS0(mqtttest.Message(topic, "1")), mqtttest.AtQoS0(mqtttest.Message(topic, "2")))
	pub.Close()
	sub.ExpectPayloads("1", "2")
}

func TestMQTT_3_1_3_7_EmptyClientIDIsAssigned(t *testing.T) {
	first := mqtttest.Connect(t, nodes[0], mqtttest.Options{Version: v5, Persistent: true})
	second := mqtttest.Connect(t, nodes[0], mqtttest.Options{Version: v5})
	id := first.Connack.Properties.AssignedClientID
	if other := second.Connack.Properties.AssignedClientID; id == "" || id == other {
		t.Fatalf("assigned %q and %q", id, other)
	}
	first.Disconnect()
	resume(t, nodes[1], mqtttest.Options{ID: id, Version: v5, Persistent: true})
}

func TestMQTT_3_2_2_RefusedConnects(t *testing.T) {
	for name, test := range map[string]struct {
		options mqtttest.Options
		code    byte
	}{
		"unknown level":         {mqtttest.Options{ID: "x", Version: 6}, 0x01},
		"session without an id": {mqtttest.Options{Version: v311, Persistent: true}, 0x02},
		"3.1 without an id":     {mqtttest.Options{Version: v31}, 0x02},
		"authentication method": {mqtttest.Options{ID: "x", Version: v5, Properties: packets.Properties{AuthenticationMethod: "SCRAM"}}, 0x8C},
	} {
		t.Run(name, func(t *testing.T) {
			c := mqtttest.Try(t, nodes[0], test.options)
			if code, more := c.Connack.ReasonCode, c.ExpectClosed(); code != test.code || len(more) > 0 {
				t.Fatalf("got code %#x and %d more packets, want %#x and none", code, len(more), test.code)
			}
		})
	}
}

func TestMQTT_3_1_0_1_FirstPacketMustBeConnect(t *testing.T) {
	for _, first := range []string{"\xc0\x00", "GET / HTTP/1.1\r\n\r\n"} {
		c := mqtttest.Open(t, nodes[0], v311)
		c.QueueBytes([]byte(first)...)
		expectEnd(t, c, v311, 0)
	}
}

func TestMQTT_4_13_BadPacketEndsThatConnectionAlone(t *testing.T) {
	const malformed, protocolError = 0x81, 0x82
	topic, bystander := unique(), visitor(t, 0, v5)
	bystander.Subscribe(mqtttest.Filter(topic))
	for name, test := range map[string]struct {
		packet string
		code   byte
	}{
		"second CONNECT":            {"\x10\x00", protocolError},
		"a server's packet":         {"\xd0\x00", protocolError},
		"PUBREL":                    {"\x62\x02\x00\x01", protocolError},
		"reserved flags":            {"\x80\x00", malformed},
		"five-byte length":          {"\x30\xff\xff\xff\xff\x01", malformed},
		"claims 256 MiB":            {"\x30\xff\xff\xff\x7f", 0x95},
		"topic overruns the packet": {"\x30\x03\x00\x09a", malformed},
		"topic is not UTF-8":        {"\x30\x04\x00\x01\xff\x00", malformed},
		"topic has NUL":             {"\x30\x04\x00\x01\x00\x00", malformed},
		"topic is empty":            {"\x30\x03\x00\x00\x00", protocolError},
		"topic has a wildcard":      {"\x30\x04\x00\x01#\x00", protocolError},
		"response topic wildcard":   {"\x30\x08\x00\x01a\x04\x08\x00\x01#", protocolError},
		"topic alias":               {"\x30\x07\x00\x01a\x03\x23\x00\x01", 0x94},
		"packet id zero":            {"\x32\x06\x00\x01a\x00\x00\x00", protocolError},
		"QoS 2":                     {"\x34\x06\x00\x01a\x00\x01\x00", 0x9B},
		"QoS 3":                     {"\x36\x06\x00\x01a\x00\x01\x00", malformed},
		"short PUBACK":              {"\x40\x01\x00", malformed},
		"no subscription options":   {"\x82\x06\x00\x01\x00\x00\x01a", malformed},
		"no filters":                {"\x82\x03\x00\x01\x00", protocolError},
		"filter a+":                 {"\x82\x08\x00\x01\x00\x00\x02a+\x00", malformed},
		"Retain Handling 3":         {"\x82\x07\x00\x01\x00\x00\x01a\x30", protocolError},
		"expiry raised from zero":   {"\xe0\x07\x00\x05\x11\x00\x00\x00\x01", protocolError},
	} {
		t.Run(name, func(t *testing.T) {
			c := visitor(t, 0, v5)
			c.QueueBytes([]byte(test.packet)...)
			c.Queue(mqtttest.AtQoS0(mqtttest.Message(topic, "after "+name)))
			expectEnd(t, c, v5, test.code)
		})
	}
	old := visitor(t, 0, v311)
	old.QueueBytes([]byte("\x34\x05\x00\x01a\x00\x01")...)
	expectEnd(t, old, v311, 0x9B)

	publish(t, bystander, topic, "still here")
	bystander.ExpectPayloads("still here")
}

func TestMQTT_3_9_3_SubackSaysWhatIsNotOffered(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		topic, c := unique(), visitor(t, 0, version)
		want := []byte{0x80, 1, 0x80}
		if p := c.Connack.Properties; version == v5 {
			want = []byte{0x9E, 1, 0x83}
			if !p.MaximumQosFlag || p.MaximumQos != 1 || !p.SharedSubAvailableFlag || p.SharedSubAvailable != 0 {
				t.Errorf("CONNACK offers QoS 2 or shared subscriptions: %+v", p)
			}
		}
		shared := mqtttest.Filter("$share/g/" + topic)
		if got := c.Subscribe(shared, packets.Subscription{Filter: topic, Qos: 2}, mqtttest.Filter("$replay/x")); !slices.Equal(got, want) {
			t.Errorf("SUBACK has codes %#x, want %#x", got, want)
		}
		if got := c.Subscribe(shared); !slices.Equal(got, want[:1]) {
			t.Errorf("with nothing granted, SUBACK has codes %#x, want %#x", got, want[:1])
		}
		publish(t, c, topic, "granted")
		expect(t, c, fresh("granted"))
	})
}

func TestMQTT_3_1_2_22_KeepaliveEndsOnlyTheSilent(t *testing.T) {
	connect := func(keepalive uint16) *mqtttest.Client {
		return mqtttest.Connect(t, nodes[0], mqtttest.Options{ID: unique(), Version: v5, Keepalive: keepalive})
	}
	// The others are older than the silent one, so they would have ended before it.
	without, longest, pinging, silent := connect(0), connect(65535), connect(1), connect(1)
	ended := make(chan packets.Packet, 1)
	go func() {
		pk, _ := silent.Read()
		ended <- pk
	}()
	eventually.Check(t, func() error {
		if pinging.Ping(); len(ended) == 0 {
			return errors.New("the silent client is still connected")
		}
		return nil
	})
	if pk := <-ended; pk.FixedHeader.Type != packets.Disconnect || pk.ReasonCode != 0x8D {
		t.Errorf("the silent client got %s %#x, want DISCONNECT 0x8d", packets.PacketNames[pk.FixedHeader.Type], pk.ReasonCode)
	}
	for _, c := range []*mqtttest.Client{without, longest, pinging} {
		c.Ping()
	}
}
