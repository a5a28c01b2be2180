package demo

import (
	"embed"
	"encoding/json"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/braidmq/braidmq/internal/auth/weborigin"
	"github.com/braidmq/braidmq/internal/dashboard"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

//go:embed assets
var embedded embed.FS

// handler proxies each node's API under /nodes/, so that the dashboard keeps working when a node is killed.
func (d *demo) handler() http.Handler {
	guarded := http.NewServeMux()
	guarded.HandleFunc("GET /demo", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, d.panelState()) })
	for _, n := range d.nodes {
		guarded.Handle("/nodes/"+n.Node+"/", http.StripPrefix("/nodes/"+n.Node, proxyTo(n.NodeAddresses)))
		for name, action := range actions {
			guarded.HandleFunc("POST /demo/"+n.Node+"/"+name, func(w http.ResponseWriter, _ *http.Request) {
				if err := d.runAction(action, n); err != nil {
					reply(w, http.StatusInternalServerError, api.Error{Cause: err.Error()})
					return
				}
				reply(w, http.StatusOK, d.panelState())
			})
		}
	}
	mux := http.NewServeMux()
	overlay, _ := fs.Sub(embedded, "assets") // Sub fails only for an invalid name.
	dashboard.Mount(mux, overlay)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if err := weborigin.CheckLocal(r); err != nil {
			reply(w, http.StatusForbidden, api.Error{Cause: err.Error()})
			return
		}
		guarded.ServeHTTP(w, r)
	})
	return mux
}

func proxyTo(n NodeAddresses) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.HTTP})
	proxy.ErrorLog = log.New(io.Discard, "", 0) // Proxy errors are expected, since the demo kills nodes.
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) {
		reply(w, http.StatusBadGateway, api.Error{Cause: "Node " + n.Node + " does not answer."})
	}
	return proxy
}

// panelState is what the panel shows, apart from what it fetches from the nodes themselves.
type panelState struct {
	Nodes  []nodeState `json:"nodes"`
	Events []event     `json:"events"`
	// Topic is the topic whose retained value the panel shows for each node.
	Topic string `json:"topic"`
}

type nodeState struct {
	NodeAddresses
	Running bool     `json:"running"`
	Cut     bool     `json:"cut"`
	Devices []string `json:"devices"`
}

func (d *demo) panelState() panelState {
	s := panelState{Events: d.events.list(), Topic: forkliftTopic}
	for _, n := range d.nodes {
		devices := []string{}
		for _, device := range d.devices {
			if at := device.node.Load(); at != nil && *at == n.Node {
				devices = append(devices, device.name)
			}
		}
		s.Nodes = append(s.Nodes, nodeState{n.NodeAddresses, n.running.Load(), n.cut.Load(), devices})
	}
	return s
}

func reply[T panelState | api.Error](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // This fails only if the browser has disconnected.
}
