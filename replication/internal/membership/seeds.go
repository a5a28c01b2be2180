package membership

import (
	"context"
	"net"
	"net/netip"
	"slices"
)

// seed is one entry of --join, with all the addresses that its name has. A headless service has
// many, and a name that does not resolve has none.
type seed struct {
	name  string
	addrs []string
}

func resolve(ctx context.Context, names []string) []seed {
	seeds := make([]seed, len(names))
	for i, name := range names {
		seeds[i].name = name
		host, port, _ := net.SplitHostPort(name)
		ips, _ := net.DefaultResolver.LookupHost(ctx, host)
		for _, ip := range ips {
			seeds[i].addrs = append(seeds[i].addrs, net.JoinHostPort(ip, port))
		}
	}
	return seeds
}

// silent lists what must still answer before every node behind the seed has. answered holds the
// addresses at which nodes answered, and those that these nodes advertise.
func (s seed) silent(answered map[string]bool) []string {
	switch {
	case answered[s.name]: // The name is one node's own, whatever other addresses it has.
		return nil
	case len(s.addrs) == 0:
		return []string{s.name + " (no such name)"}
	}
	// A name with IPv4 and IPv6 addresses lists each node twice, and the node may listen on one only.
	var v4, v6 []string
	for _, addr := range s.addrs {
		if parsed, err := netip.ParseAddrPort(addr); err == nil && parsed.Addr().Unmap().Is4() {
			v4 = append(v4, addr)
		} else {
			v6 = append(v6, addr)
		}
	}
	isSilent := func(addr string) bool { return !answered[addr] }
	for _, family := range [][]string{v4, v6} {
		if len(family) >= max(len(v4), len(v6)) && !slices.ContainsFunc(family, isSilent) {
			return nil
		}
	}
	return slices.DeleteFunc(slices.Clone(s.addrs), func(addr string) bool { return answered[addr] })
}
