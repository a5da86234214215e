package server

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"
)

// healthClient talks only to this process, and sends no secret.
var healthClient = &http.Client{
	Timeout:   2 * time.Second,
	Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
}

// serveHealth asks the pull listener, since that is what nodes depend on.
func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) {
	// While draining the listener is closed on purpose, and a restart would cut off pulls.
	err := s.pingPullAPI(r)
	if err != nil && !s.draining.Load() {
		http.Error(w, "the pull listener does not answer: "+err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

func (s *Server) pingPullAPI(probe *http.Request) error {
	address := *s.pull.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	url := s.settings.access.pullTLS.scheme() + address.String() + "/v2/"
	ping, err := http.NewRequestWithContext(probe.Context(), http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := healthClient.Do(ping)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (s *Server) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	if s.draining.Load() {
		http.Error(w, "draining", http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

func (s *Server) warnings(p *parts) (warnings []string) {
	if s.settings.cluster.ephemeral {
		warnings = append(warnings,
			"storage is ephemeral: the cache and the API's lists are lost with the pod; "+
				"set persistence.enabled to keep them")
	}
	warnings = append(warnings, storeWarnings(p.store.Usage(), s.settings.DataDir)...)
	if p.controller != nil {
		warnings = append(warnings, p.controller.Warnings()...)
	}
	return warnings
}
