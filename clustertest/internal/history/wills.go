package history

// wills counts the will of each life. No device writes to its will's topic, so the
// log has it once even if both sides of a cut have published it.
func (c *checker) wills() {
	published := map[ID]int{}
	for _, id := range c.Wills {
		published[id]++
	}
	var deaths, departures, open int
	for _, life := range c.Lives {
		times := published[life.Will]
		delete(published, life.Will)
		if times > 1 {
			c.breach(OneWill, "%q on %s, from %.2fs to %.2fs, has %d wills", life.Will, life.Node, life.Began.Seconds(), life.Ended.Seconds(), times)
		}
		switch {
		case life.Accepted && !life.Left && (times > 0 || !c.mayLackWill(life)):
			if deaths++; times == 0 {
				c.breach(OneWill, "%q on %s, from %.2fs to %.2fs, died and has no will", life.Will, life.Node, life.Began.Seconds(), life.Ended.Seconds())
			}
		// A DISCONNECT has no answer, and can go down with its node or come after that was declared lost.
		case life.Confirmed != 0 && !c.troubled(life.Node, life.Began, life.Confirmed):
			if departures++; times > 0 {
				c.breach(NoIdleWill, "%q left %s at %.2fs, and has a will", life.Will, life.Node, life.Ended.Seconds())
			}
		default:
			open++
		}
	}
	for id := range published {
		c.breach(NotInvented, "the log has the will %q of no connection", id)
	}
	c.demand("deaths", deaths, 6)
	c.demand("sure departures", departures, 1)
	c.count("wills: %d logged; %d deaths must have one, %d departures none, %d connections at most one", len(c.Wills), deaths, departures, open)
}

// mayLackWill reports whether an island may have taken the connection and its will be dropped: with
// the disk, or because the device has been elsewhere. Any fault can make an island of any node.
func (c *checker) mayLackWill(life Life) bool {
	if c.wipedUnshipped(life.Node, life.Began, life.Ended) {
		return true
	}
	if !c.Local || !life.Returns {
		return false
	}
	for _, node := range c.Nodes {
		if c.troubled(node, life.Began, life.Ended) {
			return true
		}
	}
	return false
}
