// Package registrytest is an upstream registry for tests and load tests. It
// serves generated images, counts what it is asked, imitates the quirks of real
// registries, and fails on demand.
package registrytest

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Options shape an upstream. The zero value is a well-behaved anonymous registry.
type Options struct {
	// Listen is the address to serve on, by default a free loopback port.
	Listen string
	// Network opens the listeners. By default they are TCP sockets.
	Network interface {
		Listen(ctx context.Context, network, address string) (net.Listener, error)
	}
	// TLS serves HTTPS, with a certificate from Authority or from a new one.
	TLS       bool
	Authority *Authority
	// RequireClientCert accepts only clients that Authority has certified.
	RequireClientCert bool

	// Seed sets generated content apart from that of other upstreams.
	Seed uint64

	Auth Auth
	// TokenLife is how long tokens work. At zero they last, and state no lifetime.
	TokenLife time.Duration

	Latency       time.Duration // before each answer
	Bandwidth     int64         // bytes a second, for all connections together
	ConnBandwidth int64         // bytes a second, for each response

	Quirks
}

// Quirks are ways in which real registries depart from the specification.
type Quirks struct {
	NoBlobHead     bool // 401 to a blob HEAD, as ECR Public answers
	NoManifestHead bool // 405 to a manifest HEAD, as old repository managers answer
	NoDigestHeader bool // as ECR on manifest GETs
	NoContentType  bool // manifests come as text/plain
	UnknownLength  bool // bodies are chunked, and HEAD states no length
	IgnoreRange    bool
	NoReferrers    bool // as GHCR
	StrictAccept   bool // 404 unless Accept names the stored type, as GHCR answers
	RejectNS       bool // 400 to ?ns=
	GzipIfAsked    bool // as Red Hat's registry does to blobs
	HideMissing    bool // 401 for a repository that does not exist, as Docker Hub answers
	// RedirectBlobs sends blob requests on to signed URLs of another host, which
	// refuses any request that has an Authorization header, as S3 does.
	RedirectBlobs bool
	// ExpiredStatus replaces the 401 for an expired token or a wrong Basic
	// password: 403 on ECR, 400 on ECR Public.
	ExpiredStatus int
	// PathPrefix stands before /v2, as on Artifactory.
	PathPrefix string
	// PageSize splits tag and referrer lists, with cursors that are opaque.
	PageSize int
	// Quota counts manifest GETs down in Docker Hub's headers, to a 429.
	Quota int

	// RequestInterval answers 429 to a request for content that comes sooner after the last, as ECR Public does.
	RequestInterval time.Duration
	// MaxBlobRequests answers 429 to any more blob requests at once.
	MaxBlobRequests int
	// RangeStatus is the answer to a blob request with a Range, as from some gateways.
	RangeStatus int
	// MaxRangeSize cuts ranges down to so many bytes.
	MaxRangeSize int64
	AlwaysGzip   bool // bodies are compressed, whatever Accept-Encoding says
	WrongDigest  bool // a manifest's digest header is that of other bytes

	// GatewayScopes leaves the first part of a repository's name out of its scope.
	GatewayScopes bool
	// MetadataScope wants the action metadata_read for a tag list, as ACR does.
	MetadataScope bool
	// TokenByPost answers 405 to a GET of a token.
	TokenByPost bool
	// PasswordByPost gives an anonymous token to a GET, whatever its password.
	PasswordByPost bool
	// NeedsAccount refuses a password by GET unless the query names its user, as Docker and skopeo do.
	NeedsAccount bool
	// RefusalStatus replaces the challenge to all but /v2/, so that only a client that pings can log in.
	RefusalStatus int
}

// Upstream is a running registry.
type Upstream struct {
	// URL is the base address, without PathPrefix.
	URL string

	options Options
	link    *rate.Limiter
	tls     *tls.Config
	main    site
	cdn     site

	mu        sync.Mutex
	repos     map[string]*repository
	accounts  map[string]account
	tokens    map[string]grant
	faults    []*Fault
	requests  []*Request
	signature int // the one that signed URLs must carry
	quotaUsed int
	seeds     uint64

	lastAdmitted time.Time
	blobRequests atomic.Int64
}

// site is one listening host.
type site struct {
	address string
	server  *http.Server
	served  chan struct{}
}

// Start starts an upstream with no content.
func Start(options Options) (*Upstream, error) {
	if options.Network == nil {
		options.Network = new(net.ListenConfig)
	}
	u := &Upstream{
		options:  options,
		link:     newLimiter(options.Bandwidth),
		repos:    map[string]*repository{},
		accounts: map[string]account{},
		tokens:   map[string]grant{},
	}
	u.main.address = cmp.Or(options.Listen, "127.0.0.1:0")
	host, _, err := net.SplitHostPort(u.main.address)
	if err != nil {
		return nil, err
	}
	u.cdn.address = net.JoinHostPort(host, "0")
	if options.TLS {
		if err := u.setUpTLS(host); err != nil {
			return nil, err
		}
	}
	if err := u.Resume(); err != nil {
		return nil, err
	}
	u.URL = u.scheme() + u.main.address
	return u, nil
}

func (u *Upstream) setUpTLS(host string) (err error) {
	if u.options.Authority == nil {
		u.options.Authority, err = NewAuthority()
		if err != nil {
			return err
		}
	}
	cert, key, err := u.options.Authority.Issue("127.0.0.1", "localhost", "*.test", host)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(cert, key)
	u.tls = &tls.Config{Certificates: []tls.Certificate{pair}}
	if u.options.RequireClientCert {
		u.tls.ClientAuth = tls.RequireAndVerifyClientCert
		u.tls.ClientCAs = u.options.Authority.Pool()
	}
	return err
}

func (u *Upstream) scheme() string {
	if u.options.TLS {
		return "https://"
	}
	return "http://"
}

// Host is the HOST:PORT of the registry.
func (u *Upstream) Host() string { return strings.TrimPrefix(u.URL, u.scheme()) }

// CA returns the PEM certificate that a client of a TLS upstream must trust.
func (u *Upstream) CA() []byte { return u.options.Authority.PEM() }

// Resume listens again, on the same addresses, after Stop.
func (u *Upstream) Resume() error {
	if u.options.RedirectBlobs {
		if err := u.listen(&u.cdn, u.serveCDN); err != nil {
			return err
		}
	}
	if err := u.listen(&u.main, u.serveAPI); err != nil {
		u.Stop()
		return err
	}
	return nil
}

// Stop cuts every connection and refuses new ones. The content stays.
func (u *Upstream) Stop() {
	u.main.stop()
	u.cdn.stop()
}

func (u *Upstream) listen(s *site, handler http.HandlerFunc) error {
	if s.server != nil {
		return errors.New("the upstream is running already")
	}
	listener, err := u.options.Network.Listen(context.Background(), "tcp", s.address)
	if err != nil {
		return err
	}
	if strings.HasSuffix(s.address, ":0") {
		s.address = listener.Addr().String()
	}
	if u.tls != nil {
		listener = tls.NewListener(listener, u.tls)
	}

	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute}
	served := make(chan struct{})
	s.server = server
	s.served = served
	go func() {
		defer close(served)
		_ = server.Serve(listener)
	}()
	return nil
}

func (s *site) stop() {
	if s.server != nil {
		_ = s.server.Close()
		<-s.served
		s.server = nil
	}
}
