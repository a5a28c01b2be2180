// Package bench loads any MQTT 3.1.1 broker, and checks what that delivers.
//
// A caller takes a [Spec] from [Workload.Spec], changes what it likes, and passes it to [Run].
// Each run has topics and client ids of its own, and removes its sessions afterwards.
//
// The generator often shares its cores with the broker. So a connection has one goroutine, which
// reads a buffer-full and answers it with one write, and a message costs no allocation.
package bench
