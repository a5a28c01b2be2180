//go:build linux

package clustertest_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/gorilla/websocket"
	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sys/unix"

	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// A device gives up on an attempt after stormTimeout, and tries again after about stormRetry.
const stormTimeout, stormRetry = 2 * time.Second, time.Second

var (
	stormBinary = flag.String("storm.binary", "", "the `program` that the nodes of the storm benchmarks run, in place of a build of this tree")
	stormLimit  = flag.Duration("storm.limit", 35*time.Second, "how long a fleet may take to connect in the storm benchmarks")
)

// atBothSizes runs a benchmark for the usual fleet, and for ten times that, which needs 16,000 open files.
func atBothSizes(b *testing.B, run func(b *testing.B, devices int)) {
	b.Run("usual", func(b *testing.B) { run(b, 1500) })
	b.Run("ten-times", func(b *testing.B) { run(b, 15_000) })
}

// storm is a fleet whose devices all keep trying until they are connected.
type storm struct {
	// scheme names the listener, and rsaKey chooses its certificate's kind of key.
	scheme string
	rsaKey bool
	// hash, if not empty, is that of every device's password. Each device is a user of its own.
	hash func(b *testing.B) string
	// wrong makes the devices send a wrong password, for ten seconds.
	wrong bool
	jwt   bool
	// ownAddresses gives each device an address. Otherwise the fleet is behind one.
	ownAddresses bool
}

func hashOf(scheme passwd.Scheme) func(*testing.B) string {
	return func(b *testing.B) string {
		hash, err := passwd.NewHash(scheme, "secret")
		check(b, err)
		return hash.Encode()
	}
}

// costliestHash has the highest costs that a password file may hold. No password matches it.
func costliestHash(*testing.B) string {
	bytes32 := base64.RawStdEncoding.EncodeToString(make([]byte, 32))
	return "$argon2id$v=19$m=262144,t=64,p=16$" + bytes32 + "$" + bytes32
}

// BenchmarkOverloadReconnect has a fleet connect to three nodes at once, with a short timeout.
func BenchmarkOverloadReconnect(b *testing.B) {
	for _, c := range []struct {
		name string
		storm
	}{
		{"plain", storm{scheme: "mqtt"}},
		{"ecdsa", storm{scheme: "mqtts"}},
		{"rsa", storm{scheme: "mqtts", rsaKey: true}},
		{"own-addresses", storm{scheme: "mqtts", rsaKey: true, ownAddresses: true}},
		{"wss", storm{scheme: "wss"}},
		{"https", storm{scheme: "https", rsaKey: true}},
		{"pbkdf2", storm{scheme: "mqtt", hash: hashOf(passwd.PBKDF2)}},
		{"wrong-argon2", storm{scheme: "mqtt", hash: hashOf(passwd.Argon2id), wrong: true}},
		{"wrong-costliest", storm{scheme: "mqtt", hash: costliestHash, wrong: true}},
		{"jwt", storm{scheme: "mqtt", jwt: true}},
	} {
		b.Run(c.name, func(b *testing.B) { atBothSizes(b, c.run) })
	}
}

func (s storm) run(b *testing.B, devices int) {
	flags, password := s.credentials(b, devices)
	c := testcluster.New(b, testcluster.Options{Nodes: 3, Flags: flags, Binary: *stormBinary, QuietLogs: true})
	var addrs []string
	for _, n := range c.Nodes {
		if s.scheme == "mqtt" {
			addrs = append(addrs, n.MQTT)
			n.Start()
		} else {
			addrs = append(addrs, testcluster.ReserveAddr(b))
			n.Start("--"+s.scheme, addrs[len(addrs)-1])
		}
	}
	c.AwaitSettled()
	f := &stormFleet{b: b, scheme: s.scheme, ownAddresses: s.ownAddresses, limit: *stormLimit}
	if s.wrong {
		f.limit = 10 * time.Second
	}
	cpu := c.CPU()
	withBystanders(b, c, func() error {
		err := f.connect(devices, func(i int) (string, mqtttest.Options) {
			o := mqtttest.Options{ID: deviceName(i), Version: 5, Persistent: true}
			if password != "" {
				o.Username, o.Password = deviceName(i), password
			}
			return addrs[i%len(addrs)], o
		})
		if err != nil && !s.wrong {
			b.Error(err)
		}
		return nil
	})
	f.report(devices)
	b.ReportMetric(float64(f.connected.Load()), "connected")
	logged := 0
	for _, n := range c.Nodes {
		logged += strings.Count(n.Log(), "\n")
	}
	b.ReportMetric(float64(logged), "log-lines")
	b.ReportMetric((c.CPU() - cpu).Seconds(), "nodes-cpu-s")
	if s.wrong && f.connected.Load() > 0 {
		b.Error("a wrong password was accepted")
	}
	if s.scheme != "https" {
		f.checkStillConnected()
	}
}

// credentials returns the nodes' flags, and what every device sends as its password.
func (s storm) credentials(b *testing.B, devices int) (flags []string, password string) {
	asFile := func(kind string, der []byte, err error) string {
		check(b, err)
		return mqtttest.TempFile(b, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	if s.rsaKey {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		check(b, err)
		template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		return []string{"--tls-cert", asFile("CERTIFICATE", der, err), "--tls-key", asFile("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key), nil)}, ""
	}
	if s.scheme != "mqtt" {
		cert := mqtttest.NewCertificate(b)
		return []string{"--tls-cert", mqtttest.TempFile(b, string(cert.CertPEM)), "--tls-key", mqtttest.TempFile(b, string(cert.KeyPEM))}, ""
	}
	if s.hash == nil && !s.jwt {
		return nil, ""
	}

	var users strings.Builder
	users.WriteString(mqtttest.PasswordLine(b, bystanderName, bystanderName))
	if s.jwt {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		check(b, err)
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
		check(b, err)
		password, err = jwt.Signed(signer).Claims(jwt.Claims{Subject: "fleet", Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}).Serialize()
		check(b, err)
		der, err := x509.MarshalPKIXPublicKey(key.Public())
		flags = []string{"--jwt-key-file", asFile("PUBLIC KEY", der, err)}
	} else {
		hash := s.hash(b)
		for i := range devices {
			users.WriteString(deviceName(i) + ":" + hash + "\n")
		}
		if password = "secret"; s.wrong {
			password = "wrong"
		}
	}
	return append(flags, "--password-file", mqtttest.TempFile(b, users.String())), password
}

// stormFleet connects devices. It does without mqtttest.Client, whose buffers would cost more than the nodes' work.
type stormFleet struct {
	b            *testing.B
	scheme       string
	ownAddresses bool
	limit        time.Duration

	sockets                       []net.Conn
	took                          time.Duration
	connected, attempts, toldBusy atomic.Int64
}

// connect returns once every device is connected, or the limit has passed.
func (f *stormFleet) connect(devices int, describe func(i int) (addr string, _ mqtttest.Options)) error {
	ctx, cancel := context.WithTimeout(f.b.Context(), cmp.Or(f.limit, *stormLimit))
	defer cancel()
	var (
		all     sync.WaitGroup
		lastErr atomic.Pointer[error]
	)
	began := time.Now()
	f.sockets = make([]net.Conn, devices)
	f.b.Cleanup(f.drop)
	for i := range devices {
		all.Go(func() {
			addr, options := describe(i)
			for again := true; again; again = wake.Sleep(ctx, stormRetry/2+mathrand.N(stormRetry)) {
				f.attempts.Add(1)
				socket, err := f.attempt(ctx, i, addr, options)
				if err == nil {
					f.sockets[i] = socket
					f.connected.Add(1)
					return
				}
				lastErr.Store(&err)
			}
		})
	}
	all.Wait()
	if f.took = time.Since(began); f.connected.Load() < int64(devices) {
		return fmt.Errorf("%d of %d devices connected, in %d attempts: %w", f.connected.Load(), devices, f.attempts.Load(), *lastErr.Load())
	}
	return nil
}

func (f *stormFleet) attempt(ctx context.Context, device int, addr string, options mqtttest.Options) (_ net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, stormTimeout)
	defer cancel()
	source := net.IPv4(127, 1, 0, 1) // All of 127.0.0.0/8 is loopback, and the bystanders have 127.0.0.1.
	if f.ownAddresses {
		source = net.IPv4(127, 2, byte(device>>8), byte(device))
	}
	dialer := net.Dialer{KeepAlive: -1, LocalAddr: &net.TCPAddr{IP: source}, Control: choosePortAtConnect}
	raw, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	// A closed socket would keep its port for a minute.
	deadline, _ := ctx.Deadline()
	err = errors.Join(raw.(*net.TCPConn).SetLinger(0), raw.SetDeadline(deadline))
	socket := raw
	if err == nil {
		socket, err = f.handshake(ctx, raw, options)
	}
	if err != nil || f.scheme == "https" {
		return nil, errors.Join(err, raw.Close())
	}
	return socket, nil
}

// choosePortAtConnect spares the kernel a search for a port that is free for every destination.
func choosePortAtConnect(_, _ string, socket syscall.RawConn) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
	return errors.Join(controlErr, err)
}

func (f *stormFleet) handshake(ctx context.Context, socket net.Conn, options mqtttest.Options) (net.Conn, error) {
	if f.scheme != "mqtt" {
		// Devices have no post-quantum key exchange, and the load is to spend little of the nodes' processor.
		socket = tls.Client(socket, &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}})
	}
	switch f.scheme {
	case "https":
		return socket, askHealth(socket)
	case "wss":
		dialer := websocket.Dialer{ReadBufferSize: 256, WriteBufferSize: 256, NetDial: func(string, string) (net.Conn, error) { return socket, nil }}
		frames, response, err := dialer.DialContext(ctx, (&url.URL{Scheme: "ws", Host: socket.RemoteAddr().String()}).String(), nil)
		if err != nil {
			return nil, err
		}
		deadline, _ := ctx.Deadline()
		if err := errors.Join(response.Body.Close(), socket.SetDeadline(deadline)); err != nil {
			return nil, err
		}
		socket = &mqtttest.WebSocket{Conn: socket, Frames: frames}
	}
	connect, encoded := mqtttest.ConnectPacket(options), new(bytes.Buffer)
	connect.ProtocolVersion = options.Version
	if err := connect.ConnectEncode(encoded); err != nil {
		return nil, err
	}
	connack, err := askNode(socket, encoded.Bytes(), packets.Connack)
	if err != nil || connack[1] == 0 {
		return socket, err
	}
	if connack[1] == packets.ErrServerBusy.Code {
		f.toldBusy.Add(1)
	}
	return nil, fmt.Errorf("refused: %q", connack)
}

func askHealth(socket net.Conn) error {
	if _, err := io.WriteString(socket, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReaderSize(socket, 512), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

// askNode sends a packet, and returns the body of the answer, which must be under 128 bytes.
func askNode(socket net.Conn, packet []byte, answer byte) ([]byte, error) {
	header := make([]byte, 2)
	_, err := socket.Write(packet)
	if err == nil {
		_, err = io.ReadFull(socket, header)
	}
	if err != nil || header[0]>>4 != answer {
		return nil, errors.Join(fmt.Errorf("got % x for a %s", header, packets.PacketNames[answer]), err)
	}
	body := make([]byte, header[1])
	_, err = io.ReadFull(socket, body)
	return body, err
}

func (f *stormFleet) report(devices int) {
	f.b.ReportMetric(f.took.Seconds(), "storm-s")
	f.b.ReportMetric(float64(f.attempts.Load())/float64(devices), "attempts/device")
	f.b.ReportMetric(float64(f.toldBusy.Load()), "told-busy")
}

// checkStillConnected pings for each device that has connected.
func (f *stormFleet) checkStillConnected() {
	for i, socket := range f.sockets {
		if socket == nil {
			continue
		}
		check(f.b, socket.SetDeadline(time.Now().Add(10*time.Second)))
		if _, err := askNode(socket, []byte{packets.Pingreq << 4, 0}, packets.Pingresp); err != nil {
			f.b.Fatalf("device %d was dropped: %v", i, err)
		}
	}
}

// drop ends every connection without a DISCONNECT.
func (f *stormFleet) drop() {
	for _, socket := range f.sockets {
		if socket != nil {
			_ = socket.Close() // The node may have closed it first.
		}
	}
}
