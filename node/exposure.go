package node

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	mqtt "github.com/mochi-mqtt/server/v2"
)

// isExposed reports whether other machines can reach the address, directly or through a load balancer. A name
// that does not resolve counts as exposed, because it may resolve to anything when the node listens.
func (c Config) isExposed(p listenAddr) (bool, error) {
	addr, err := net.ResolveTCPAddr("tcp", p.addr)
	return err != nil || !addr.IP.IsLoopback() || slices.Contains(c.ProxyProtocol, p.name), err
}

func (c Config) checksPasswords() bool {
	return c.PasswordFile != "" || c.JWTKeyFile != "" || c.JWTSecretFile != "" ||
		slices.ContainsFunc(c.Hooks, func(h mqtt.HookLoadConfig) bool { return h.Hook.Provides(mqtt.OnConnectAuthenticate) })
}

func (c Config) authenticatesClients() bool { return c.checksPasswords() || c.TLSClientCAFile != "" }

const clusterKeyRemedy = `run "braidmq keygen cluster.key", copy that file to every node, and give --cluster-key-file cluster.key`

// checkExposure refuses listeners that other machines could use without authentication, and names them all at once.
func (c Config) checkExposure() error {
	open := map[service][]string{}
	for _, p := range c.listenAddrs() {
		guarded := map[service]bool{
			clients: c.AllowAnonymous || c.checksPasswords() || p.secure && c.TLSClientCAFile != "",
			admins:  c.AdminTokenFile != "",
			peers:   c.ClusterKeyFile != "",
		}
		if exposed, err := c.isExposed(p); err != nil {
			return p.listenError(err)
		} else if exposed && !guarded[p.serves] {
			open[p.serves] = append(open[p.serves], "--"+p.name+" "+p.addr)
		}
	}
	var missing []string
	for s, remedy := range [...]string{
		clients: `run "braidmq passwd passwords.txt USER" and give --password-file passwords.txt, or give --allow-anonymous to let anyone in`,
		admins:  `run "braidmq keygen admin.token" and give --admin-token-file admin.token`,
		peers:   clusterKeyRemedy,
	} {
		if ports := open[service(s)]; len(ports) > 0 {
			missing = append(missing, fmt.Sprintf("%s would be open to other machines without authentication: %s", strings.Join(ports, " and "), remedy))
		}
	}
	if len(missing) > 0 {
		return errors.New(strings.Join(missing, ". Also, "))
	}
	return nil
}

// warnOfExposure logs the settings that are allowed but risky, or probably mistakes.
func (c Config) warnOfExposure() {
	for _, p := range c.listenAddrs() {
		switch exposed, _ := c.isExposed(p); {
		case p.serves == peers || !exposed:
		case p.serves == clients && c.AllowAnonymous && c.ACLFile == "":
			c.Logger.Warn("anyone who reaches this listener can read and write every topic", "listener", p.name, "address", p.addr)
		case !p.secure && (p.serves == admins || c.checksPasswords()):
			c.Logger.Warn("credentials reach this listener unencrypted", "listener", p.name, "address", p.addr)
		}
	}
	if c.ACLFile != "" && !c.authenticatesClients() {
		c.Logger.Warn("nothing checks user names, so any client can claim any user's rights: give --password-file")
	}
	if c.hasCertificate() && !slices.ContainsFunc(c.listenAddrs(), func(p listenAddr) bool { return p.secure }) {
		c.Logger.Warn("the certificate is unused: give --mqtts, --wss or --https")
	}
}
