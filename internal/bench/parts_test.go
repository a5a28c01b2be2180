package bench

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestSeqSetAgreesWithAList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sets [2]seqSet
		var lists [2][]uint64
		for i := range sets {
			for _, seq := range rapid.SliceOfN(rapid.Uint64Range(0, 30), 0, 60).Draw(t, "arrivals") {
				want := inOrder
				if slices.Contains(lists[i], seq) {
					want = repeated
				} else if lists[i] = append(lists[i], seq); seq < slices.Max(lists[i]) {
					want = reordered
				}
				if got := sets[i].add(seq); got != want {
					t.Fatalf("%d arrives as %d, want %d", seq, got, want)
				}
			}
		}
		only := slices.DeleteFunc(lists[0], func(seq uint64) bool { return slices.Contains(lists[1], seq) })
		if got := sets[0].countMissingFrom(&sets[1]); got != uint64(len(only)) {
			t.Fatalf("%d are in the first alone, want %v", got, only)
		}
	})
}

func TestMergedQuantilesAreWithinTheirPrecision(t *testing.T) {
	var halves [2]histogram
	random, exact := rand.New(rand.NewPCG(1, 2)), make([]time.Duration, 1000)
	for i := range exact {
		exact[i] = time.Duration(math.Exp(30 * random.Float64())) // from a nanosecond to hours
		halves[i%2].add(exact[i])
	}
	slices.Sort(exact)
	halves[0].merge(&halves[1])
	for i, want := range exact {
		if got := halves[0].quantile((float64(i) + 0.5) / 1000); (got - want).Abs() > want/250 {
			t.Errorf("rank %d is %s, want %s", i, got, want)
		}
	}
	if got := halves[0].percentiles().Max; got != millis(exact[999]) {
		t.Errorf("the longest is %g ms, want %s", got, exact[999])
	}
}

func TestLatencyHasTheBrokersStallsAndNotTheGeneratorsLateness(t *testing.T) {
	const ms = time.Millisecond
	s := newSchedule(100*ms, 1000, 1, 2) // due at 101, 103, 105…
	s.woke = 104 * ms
	for seq, want := range []time.Duration{104 * ms, 104 * ms, 105 * ms, 107 * ms} {
		if got := s.start(uint64(seq), 900*ms); got != want {
			t.Errorf("message %d, sent at 900ms, starts at %s, want %s", seq, got, want)
		}
	}
}

func TestSilenceLeavesOutTheGeneratorsOwnStall(t *testing.T) {
	var s silenceTimer
	if got := s.length(time.Hour, 0); got != 2*silenceCheckInterval {
		t.Errorf("one look makes a silence of %s", got)
	}
	if got := s.length(time.Hour+silenceCheckInterval, 1); got != 0 {
		t.Errorf("a delivery leaves a silence of %s", got)
	}
}

func TestStampKeepsItsFields(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := stamp{
			rapid.Uint32Max(maxClients).Draw(t, "publisher"), rapid.Uint64Max(1<<48-1).Draw(t, "seq"),
			time.Duration(rapid.Int64Range(0, 1<<56-1).Draw(t, "at")),
		}
		b := make([]byte, stampBytes)
		want.write(b)
		if got := readStamp(b); got != want {
			t.Fatalf("got %+v", got)
		}
	})
}

func FuzzPacket(f *testing.F) {
	f.Add(mqtt5.publishPacket("a/b", flagQoS1, []byte{0, 1}, userProperties(2), []byte("payload")))
	f.Add(encode(typeConnack, append(userProperties(1), propertyReceiveMaximum, 0, 20)))
	f.Add([]byte{typePubrec, 3, 0, 1, 0x87})
	f.Fuzz(func(t *testing.T, b []byte) {
		p, size, err := cutPacket(b)
		if err != nil || size > len(b) {
			return
		}
		_, _ = p.acknowledged()
		if most, err := receiveMaximum(p.body); err == nil && most < 1 {
			t.Errorf("the Receive Maximum is %d", most)
		}
		for _, v := range []version{mqtt311, mqtt5} {
			if _, _, payload, err := p.message(v); err == nil && !bytes.HasSuffix(p.body, payload) {
				t.Errorf("the payload %q is not the end of the packet", payload)
			}
		}
	})
}

func TestConnectionsBeyondThePortsComeFromMoreAddressesOrAreRefused(t *testing.T) {
	const ports = 8
	if err := (&route{address: "broker.invalid:1883"}).planSources(ports+1, ports); !errors.Is(err, errPorts) {
		t.Errorf("got %v", err)
	}
	if !hasManyLoopbackAddresses {
		return
	}
	r, sources := &route{address: listen(t).Addr().String()}, map[string]bool{}
	must(t, r.planSources(ports+1, ports))
	for range ports + 1 {
		socket, err := r.dial(t.Context(), time.Time{})
		must(t, err)
		defer socket.Close()
		sources[socket.LocalAddr().(*net.TCPAddr).IP.String()] = true
	}
	if len(sources) != ports+1 {
		t.Errorf("the connections came from %v", sources)
	}
}

// pipe is a socket that reads what has been written to another, and takes no system call.
type pipe struct {
	net.Conn
	written []byte
	from    *pipe
}

func (p *pipe) Write(b []byte) (int, error) {
	p.written = append(p.written, b...)
	return len(b), nil
}

func (p *pipe) Read(b []byte) (int, error) {
	n := copy(b, p.from.written)
	p.from.written = append(p.from.written[:0], p.from.written[n:]...)
	return n, nil
}

// A publisher and a subscriber that face each other need no broker: each sends what the other expects.
func TestMessagesCostNoAllocationAndOutlastThePacketIDs(t *testing.T) {
	s := specWithCount(Pairs, 1, math.MaxInt32)
	s.Window, s.Ahead, s.Size, s.Topics = 1000, 0, stampBytes, 7
	f := newFlow(&run{Spec: s, began: time.Now()})
	pub, sub, there, back := f.pubs[0], f.subs[0], new(pipe), new(pipe)
	there.from, back.from = back, there
	pub.conn = &conn{socket: there, receiveMax: packetIDs, in: make([]byte, maxReadBytes)}
	sub.conn = &conn{socket: back, in: make([]byte, maxReadBytes)}

	const windows = 70
	if n := testing.AllocsPerRun(windows-1, func() {
		must(t, pub.send(f.now()))
		must(t, sub.read())
		must(t, sub.handlePackets())
		must(t, pub.readAcks())
	}); n > 0 {
		t.Errorf("%g allocations for a window of messages", n)
	}
	var r Result
	f.count(&r)
	expectCounts(t, r, counts{published: windows * 1000, acknowledged: windows * 1000, delivered: windows * 1000})
}
