package clustertest

// Binary lets this package's own tests run the other commands without building them again.
func (c *Cluster) Binary() string {
	c.t.Helper()
	binary, err := releaseBinary()
	if err != nil {
		c.t.Fatal(err)
	}
	return binary
}
