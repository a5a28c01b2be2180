package meter

// Clients is what the MQTT server counts.
type Clients struct {
	// Received is the clients' PUBLISH packets, and Sent the deliveries to them.
	Received, Sent Counter
}
