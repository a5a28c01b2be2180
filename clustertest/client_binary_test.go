package clustertest

// Binary lets this package's own tests run pub and sub without building them again.
func (c *Cluster) Binary() string { return c.binary }
