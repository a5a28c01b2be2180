package api

// Reload is the answer to a reload that has succeeded.
type Reload struct {
	// Node is the node that has read its files again. No other has.
	Node string `json:"reloaded"`
}
