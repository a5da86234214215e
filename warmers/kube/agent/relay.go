package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/nodeconfig"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/probe"
	"github.com/larder/larder/warmers/kube/internal/spegel"
)

// relay takes the runtime's requests for one repository to the source that the node's turn names. Whatever
// goes wrong, it answers 404, and the runtime goes on to Spegel, the mirror and the origin.
//
// The hosts files could name a peer itself. But then every pod's pull would hang with that
// peer, and would hand its pull secret to a peer that asked for one.
type relay struct {
	repo  oci.Repo
	proxy *httputil.ReverseProxy
	log   *slog.Logger
	// broken is set once the source has failed, so that it costs only one wait.
	broken atomic.Bool
	// unlist takes the relay out of the hosts files.
	unlist func()
}

// openRelay has the runtime ask a turn's source first for a repository, until the result is called.
func (a *Agent) openRelay(ctx context.Context, repo oci.Repo, turn k8s.Turn) (closeRelay func()) {
	source := a.sourceOf(turn)
	if source == nil {
		return func() {}
	}
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		a.Log.Warn("an image is pre-pulled from any source, since no port can be opened", "cause", err)
		return func() {}
	}

	transport := newRelayTransport(a.every.stall)
	r := &relay{repo: repo, log: a.Log.With("source", source.Host)}
	r.proxy = r.newProxy(source, transport, a.headerFor(turn))
	address := "http://" + socket.Addr().String()
	r.unlist = sync.OnceFunc(func() {
		a.changeRelays(repo.Host, func(urls []string) []string {
			return slices.DeleteFunc(urls, func(url string) bool { return url == address })
		})
	})
	server := &http.Server{Handler: r, ReadHeaderTimeout: probe.Timeout}
	background.Go(func() { _ = server.Serve(socket) }) // It ends with Close.

	a.changeRelays(repo.Host, func(urls []string) []string { return append(urls, address) })
	return func() {
		r.unlist()
		_ = server.Close() // A pod's pull that it was serving resumes from the next host.
		transport.CloseIdleConnections()
	}
}

// sourceOf is nil if the turn names none.
func (a *Agent) sourceOf(turn k8s.Turn) *url.URL {
	address := nodeconfig.Spegel{Address: turn.Address}.URL()
	if e := a.entries.Load(); turn.Seed && e != nil {
		address = e.mirror
	}
	source, err := url.Parse(address)
	if err != nil || source.Host == "" {
		return nil
	}
	return source
}

func (a *Agent) headerFor(turn k8s.Turn) http.Header {
	if turn.Seed {
		return nil
	}
	return spegel.PeerHeader(a.spegel())
}

// changeRelays has the files name a registry's relays at once.
func (a *Agent) changeRelays(registry string, change func(urls []string) []string) {
	a.files.Lock()
	defer a.files.Unlock()
	a.relays[registry] = change(a.relays[registry])
	if e := a.entries.Load(); e != nil {
		_, _ = a.writeBeside(e.mirror) // A failure shows with the next regular write.
	}
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if r.broken.Load() || !r.carries(request) {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	// The runtime has now read the files for this pull. Pods' pulls must not go on depending on the agent.
	if request.Method == http.MethodGet {
		r.unlist()
	}
	// The proxy leaves by a panic if a body breaks off.
	complete := false
	defer func() {
		if !complete {
			r.giveUp(request, errors.New("its answer broke off"))
		}
	}()
	r.proxy.ServeHTTP(w, request)
	complete = true
}

// carries reports whether a request reads the relay's repository by digest.
func (r *relay) carries(request *http.Request) bool {
	folder, name := path.Split(request.URL.Path)
	_, err := oci.ParseDigest(name)
	prefix := "/v2/" + r.repo.Name
	isRead := request.Method == http.MethodGet || request.Method == http.MethodHead
	isContent := folder == prefix+"/blobs/" || folder == prefix+"/manifests/"
	return isRead && isContent && err == nil && request.URL.Query().Get("ns") == r.repo.Host
}

func (r *relay) giveUp(request *http.Request, cause error) {
	if request.Context().Err() == nil && !r.broken.Swap(true) {
		r.log.Warn("a pre-pull goes on without the source that it was given", "cause", cause)
	}
}

var errSourceLacksIt = errors.New("the source does not have it")

func (r *relay) newProxy(source *url.URL, transport http.RoundTripper, header http.Header) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: transport,
		ErrorLog:  slog.NewLogLogger(r.log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(source)
			p.Out.Header.Del("Authorization")
			maps.Copy(p.Out.Header, header)
		},
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
				return errSourceLacksIt
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, request *http.Request, err error) {
			if !errors.Is(err, errSourceLacksIt) {
				r.giveUp(request, err)
			}
			w.WriteHeader(http.StatusNotFound)
		},
	}
}

// newRelayTransport checks no certificate: it sends no secret of a pod, and the runtime checks every digest.
func newRelayTransport(stall time.Duration) *http.Transport {
	dialer := net.Dialer{Timeout: probe.Timeout}
	return &http.Transport{
		TLSClientConfig:    &tls.Config{InsecureSkipVerify: true},
		DisableCompression: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatientConn{Conn: conn, stall: stall}, nil
		},
	}
}

// impatientConn fails a read that gets nothing for some time after it began, or after the last write.
type impatientConn struct {
	net.Conn
	stall time.Duration
}

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.stall)) // If it is closed, the read says so.
	return c.Conn.Read(p)
}

func (c impatientConn) Write(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.stall)) // As in Read.
	return c.Conn.Write(p)
}
