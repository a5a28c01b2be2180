package history

import "slices"

// checkWills checks that a dropped connection has one will in the log, and a disconnected one has none. No device
// writes to its will's topic, so the log has a will once even if both sides of a partition published it.
func (c *checker) checkWills() {
	published := map[ID]int{}
	for _, id := range c.Wills {
		published[id]++
	}
	var drops, disconnects, open int
	for _, conn := range c.WillConnections {
		times := published[conn.Will]
		delete(published, conn.Will)
		if times > 1 {
			c.violation(OneWill, "%q on %s, from %.2fs to %.2fs, has %d wills", conn.Will, conn.Node, conn.Began.Seconds(), conn.Ended.Seconds(), times)
		}
		switch {
		case conn.Accepted && !conn.Disconnected && (times > 0 || !c.mayLackWill(conn)):
			drops++
			if times == 0 {
				c.violation(OneWill, "%q on %s, from %.2fs to %.2fs, died and has no will", conn.Will, conn.Node, conn.Began.Seconds(), conn.Ended.Seconds())
			}
		// A DISCONNECT is not acknowledged. During a fault it can be lost with its node, or arrive after the cluster
		// has declared that node lost and published the will.
		case conn.Confirmed != 0 && !c.faultTouched(conn.Node, conn.Began, conn.Confirmed):
			disconnects++
			if times > 0 {
				c.violation(NoWillAfterDisconnect, "%q left %s at %.2fs, and has a will", conn.Will, conn.Node, conn.Ended.Seconds())
			}
		default:
			open++
		}
	}
	for id := range published {
		c.violation(NotInvented, "the log has the will %q of no connection", id)
	}
	c.requireRate("deaths", drops, 6)
	c.requireRate("sure departures", disconnects, 1)
	c.summarize("wills: %d logged; %d deaths must have one, %d departures none, %d connections at most one", len(c.Wills), drops, disconnects, open)
}

// mayLackWill reports whether a will may rightly be missing because an island accepted the connection. The will is then
// lost if the island's disk is wiped, and dropped if the device has reconnected elsewhere. Any fault can turn any node
// into an island.
func (c *checker) mayLackWill(conn WillConnection) bool {
	if c.wipedUnshipped(conn.Node, conn.Began, conn.Ended) {
		return true
	}
	touched := func(node string) bool { return c.faultTouched(node, conn.Began, conn.Ended) }
	return c.Local && conn.Reconnects && slices.ContainsFunc(c.Nodes, touched)
}
