package history

import (
	"bufio"
	"fmt"
	"io"
)

// Print writes one line for each thing that was seen, so that grep can follow a message.
func (h *History) Print(to io.Writer) error {
	w := bufio.NewWriter(to)
	printAll(w, "fault", h.Faults)
	printAll(w, "complaint", h.ClientErrors)
	for _, p := range h.Publishers {
		printAll(w, "ack", p.Acks)
	}
	for _, s := range h.Subscribers {
		printAll(w, "delivery to "+s.Name, s.Deliveries)
	}
	printAll(w, "log", h.Log)
	printAll(w, "life", h.WillConnections)
	printAll(w, "will", h.Wills)
	printAll(w, "reading", h.Readings)
	printAll(w, "digest", h.Digests)
	return w.Flush()
}

func printAll[T any](w io.Writer, label string, items []T) {
	for i, item := range items {
		fmt.Fprintf(w, "%s #%d %+v\n", label, i, item)
	}
}
