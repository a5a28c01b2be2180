package demo

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/eclipse/paho.golang/paho"
)

// forkliftTopic is published to on every node, so a node that was cut off has late messages for it.
const forkliftTopic = "yard/forklift/position"

const truckCount = 2 * nodeCount

func fleet() (devices []*device) {
	for i := range truckCount {
		devices = append(devices, truck(i))
	}
	for i := range nodeCount {
		devices = append(devices, gateway(i), biller(i))
	}
	meter := &device{name: "meter-1", home: 1, subscribe: subscription("meters/meter-1/orders"), interval: 2 * time.Second, sleep: time.Minute}
	office := &device{name: "office", interval: 4 * time.Second, messages: func(tick int) []*paho.Publish {
		return []*paho.Publish{
			{Topic: "meters/meter-1/orders", QoS: 1, Payload: fmt.Appendf(nil, `{"read":%d}`, tick)},
			{Topic: fmt.Sprintf("fleet/truck-%d/orders", tick%truckCount+1), QoS: 1, Payload: fmt.Appendf(nil, `{"dock":%d}`, tick%7+1)},
		}
	}}
	return append(devices, meter, office)
}

func truck(i int) *device {
	name := fmt.Sprint("truck-", i+1)
	under := "fleet/" + name + "/"
	return &device{
		name: name, home: i % nodeCount, statusTopic: under + "status", subscribe: subscription(under + "orders"),
		interval: time.Duration(200+40*i) * time.Millisecond,
		messages: func(tick int) []*paho.Publish {
			sin, cos := math.Sincos(float64(tick)/200 + float64(i))
			frame := binary.BigEndian.AppendUint16([]byte{0x0c, 0xf0, 0x04, byte(i)}, uint16(1500+600*sin))
			return []*paho.Publish{
				retained(under+"position", fmt.Sprintf(`{"lat":%.4f,"lon":%.4f}`, 51.92+0.05*sin, 4.47+0.08*cos)),
				{Topic: under + "engine", Payload: binary.BigEndian.AppendUint16(frame, uint16(tick))},
			}
		},
	}
}

// gateway returns a device that takes turns with the other gateways to report the forklift's position.
func gateway(i int) *device {
	const turn = 500 * time.Millisecond
	name := fmt.Sprint("gateway-", i+1)
	return &device{name: name, home: i, homeOnly: true, interval: turn, messages: func(int) []*paho.Publish {
		now := time.Now()
		if int(now.UnixMilli()/turn.Milliseconds()%nodeCount) != i {
			return nil
		}
		return []*paho.Publish{retained(forkliftTopic, fmt.Sprintf(`{"at":%q,"bay":%d,"by":%q}`, now.Format(time.TimeOnly), now.Unix()/4%12+1, name))}
	}}
}

// biller returns a member of an ordered shared group.
func biller(i int) *device {
	subscribe := subscription("$share/billing/fleet/+/position")
	subscribe.Properties = &paho.SubscribeProperties{User: paho.UserProperties{{Key: "braid-order", Value: "topic"}}}
	return &device{name: fmt.Sprint("billing-", i+1), home: i, subscribe: subscribe, interval: time.Second}
}

func subscription(filter string) *paho.Subscribe {
	return &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}}
}

func retained(topic, payload string) *paho.Publish {
	return &paho.Publish{Topic: topic, QoS: 1, Retain: true, Payload: []byte(payload)}
}
