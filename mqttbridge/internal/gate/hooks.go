package gate

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// called are the events that reach a hook. The others belong to mochi's engine.
var called = []byte{mqtt.SetOptions, mqtt.OnStarted, mqtt.OnStopped, mqtt.OnConnect, mqtt.OnConnectAuthenticate, mqtt.OnACLCheck, mqtt.OnDisconnect}

// Hooks are an embedder's mochi hooks.
type Hooks struct {
	server                    *mqtt.Server
	all                       mqtt.Hooks
	authenticates, authorizes bool
}

// StartHooks refuses a hook that counts on an event which never comes: it may be its only guard.
func StartHooks(server *mqtt.Server, configs []mqtt.HookLoadConfig, logger *slog.Logger) (*Hooks, error) {
	h := &Hooks{server: server, all: mqtt.Hooks{Log: slog.New(slog.DiscardHandler)}}
	for _, c := range configs {
		if err := h.add(c, logger); err != nil {
			h.all.Stop()
			return nil, err
		}
	}
	h.authenticates, h.authorizes = h.all.Provides(mqtt.OnConnectAuthenticate), h.all.Provides(mqtt.OnACLCheck)
	h.all.OnStarted()
	return h, nil
}

func (h *Hooks) add(c mqtt.HookLoadConfig, logger *slog.Logger) error {
	for event := range mqtt.StoredSysInfo + 1 {
		if c.Hook.Provides(event) && !slices.Contains(called, event) {
			return fmt.Errorf("hook %q provides mochi's event %d, and BraidMQ calls only OnConnect, OnConnectAuthenticate, "+
				"OnACLCheck, OnDisconnect, OnStarted and OnStopped: leave the others out of its Provides", c.Hook.ID(), event)
		}
	}
	c.Hook.SetOpts(logger.With("hook", c.Hook.ID()), &mqtt.HookOptions{Capabilities: h.server.Options.Capabilities})
	return h.all.Add(c.Hook, c.Config)
}

// Stop comes after the last pass is closed.
func (h *Hooks) Stop() {
	h.all.OnStopped()
	h.all.Stop()
}

// hooked is a connection as hooks see it. It is nil if there are none.
type hooked struct {
	hooks   *Hooks
	connect packets.Packet
	// claimed is the user name as OnConnect has left it.
	claimed string

	// mu guards the client's user name, which a reload has hooks look at again.
	mu     sync.RWMutex
	client *mqtt.Client
}

func (h *Hooks) connect(a Login) (*hooked, error) {
	if h.all.Len() == 0 {
		return nil, nil
	}
	// Without its socket, for which mochi would make a buffer.
	k := &hooked{hooks: h, client: h.server.NewClient(nil, a.Listener, a.Client, false), connect: *a.Connect}
	k.client.ParseConnect(a.Listener, k.connect)
	k.client.ID, k.client.Net.Conn, k.client.Net.Remote = a.Client, a.Socket, a.Socket.RemoteAddr().String()
	err := h.all.OnConnect(k.client, k.connect)
	if code, ok := errors.AsType[packets.Code](err); ok && code.Code >= packets.ErrUnspecifiedError.Code {
		return nil, code
	} else if err != nil { // its words may hold the password
		return nil, codec.WithReason(packets.ErrNotAuthorized, "a hook has refused the connection")
	}
	k.claimed = string(k.client.Properties.Username)
	return k, nil
}

// authenticate takes the user from the client, where a hook may have put another. The hook is
// asked the same question each time, and no topic is judged by the name that it leaves.
func (k *hooked) authenticate() (user string, ok bool) {
	if k == nil || !k.hooks.authenticates {
		return "", false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	name := &k.client.Properties.Username
	defer func(admitted []byte) { *name = admitted }(*name)
	*name = []byte(k.claimed)
	ok = k.hooks.all.OnConnectAuthenticate(k.client, k.connect)
	return string(*name), ok
}

// rename keeps a hook from judging topics by a name that the client has only claimed. It comes
// before the pass is shared.
func (k *hooked) rename(user string) {
	if k != nil {
		k.client.Properties.Username = []byte(user)
	}
}

func (k *hooked) allows(topic string, write bool) bool {
	if k == nil || !k.hooks.authorizes {
		return true
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	// The topic of a publish lies in the read buffer, and a hook may keep it.
	return k.hooks.all.OnACLCheck(k.client, strings.Clone(topic), write)
}

func (k *hooked) disconnect(cause error, sessionEnds bool) {
	if k != nil {
		k.mu.RLock()
		defer k.mu.RUnlock()
		k.hooks.all.OnDisconnect(k.client, cause, sessionEnds)
	}
}
