package access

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

// supportedEvents are the events that reach a hook. The others belong to mochi's broker engine, which is not used.
var supportedEvents = []byte{mqtt.SetOptions, mqtt.OnStarted, mqtt.OnStopped, mqtt.OnConnect, mqtt.OnConnectAuthenticate, mqtt.OnACLCheck, mqtt.OnDisconnect}

// Hooks are an embedder's mochi hooks.
type Hooks struct {
	server                    *mqtt.Server
	all                       mqtt.Hooks
	authenticates, authorizes bool
}

// StartHooks refuses a hook that provides an unsupported event, because the hook may rely on it to keep clients out.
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
		if c.Hook.Provides(event) && !slices.Contains(supportedEvents, event) {
			return fmt.Errorf("hook %q provides mochi's event %d, and BraidMQ calls only OnConnect, OnConnectAuthenticate, "+
				"OnACLCheck, OnDisconnect, OnStarted and OnStopped: leave the others out of its Provides", c.Hook.ID(), event)
		}
	}
	c.Hook.SetOpts(logger.With("hook", c.Hook.ID()), &mqtt.HookOptions{Capabilities: h.server.Options.Capabilities})
	return h.all.Add(c.Hook, c.Config)
}

// Stop stops the hooks. It must follow the Close of every client's Rights.
func (h *Hooks) Stop() {
	h.all.OnStopped()
	h.all.Stop()
}

// hookClient is a connection as the hooks see it. It is nil if there are no hooks, and its methods allow that.
type hookClient struct {
	hooks   *Hooks
	connect packets.Packet
	// claimed is the user name as OnConnect has left it.
	claimed string

	// mu guards the client's user name, which authenticate changes during a reload.
	mu     sync.RWMutex
	client *mqtt.Client
}

func (h *Hooks) connect(login Login) (*hookClient, error) {
	if h.all.Len() == 0 {
		return nil, nil
	}
	// The socket is set afterwards, since NewClient would allocate a buffer for it.
	c := &hookClient{hooks: h, client: h.server.NewClient(nil, login.Listener, login.Client, false), connect: *login.Connect}
	c.client.ParseConnect(login.Listener, c.connect)
	c.client.ID, c.client.Net.Conn, c.client.Net.Remote = login.Client, login.Socket, login.Socket.RemoteAddr().String()
	err := h.all.OnConnect(c.client, c.connect)
	if code, ok := errors.AsType[packets.Code](err); ok && code.Code >= packets.ErrUnspecifiedError.Code {
		return nil, code
	} else if err != nil { // The hook's text is not passed on, since it may hold the password.
		return nil, codec.WithReason(packets.ErrNotAuthorized, "a hook has refused the connection")
	}
	c.claimed = string(c.client.Properties.Username)
	return c, nil
}

// authenticate shows the hooks the claimed name, and returns it as they leave it, since a hook may replace it. The
// admitted name is put back afterwards, so no topic is checked under another.
func (c *hookClient) authenticate() (user string, ok bool) {
	if c == nil || !c.hooks.authenticates {
		return "", false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	name := &c.client.Properties.Username
	defer func(admitted []byte) { *name = admitted }(*name)
	*name = []byte(c.claimed)
	ok = c.hooks.all.OnConnectAuthenticate(c.client, c.connect)
	return string(*name), ok
}

// setUser keeps hooks from checking topics under a name that the client has only claimed. It needs no lock, because it
// is called before the Rights are shared.
func (c *hookClient) setUser(user string) {
	if c != nil {
		c.client.Properties.Username = []byte(user)
	}
}

func (c *hookClient) allows(topic string, write bool) bool {
	if c == nil || !c.hooks.authorizes {
		return true
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	// The topic of a publish points into the read buffer, and a hook may keep it.
	return c.hooks.all.OnACLCheck(c.client, strings.Clone(topic), write)
}

func (c *hookClient) disconnect(cause error, sessionEnds bool) {
	if c != nil {
		c.mu.RLock()
		defer c.mu.RUnlock()
		c.hooks.all.OnDisconnect(c.client, cause, sessionEnds)
	}
}
