// Package outbound makes the connections to a registry, and checks where its redirects and token services lead.
package outbound

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"syscall"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	maxRedirects   = 10
	maxIdlePerHost = 64
)

// Config holds the settings of a Client.
type Config struct {
	// Home is the registry's own address.
	Home *url.URL
	// Trusted is set where the operator chose Home, which may then be a private address.
	Trusted bool
	// Allowed are further private ranges that may be reached.
	Allowed []netip.Prefix
	TLS     *tls.Config
	Proxy   func(*url.URL) (*url.URL, error)
	// Dial, if set, makes the direct connections, unchecked.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client holds one registry's connections, direct or through the outbound proxy.
type Client struct {
	guard           *guard
	proxy           func(*url.URL) (*url.URL, error)
	direct, proxied *http.Transport
	client          *http.Client
}

// New returns a client that has no connection yet.
func New(config Config) *Client {
	c := &Client{guard: newGuard(config.Home, config.Trusted, config.Allowed), proxy: config.Proxy}
	if config.Dial == nil {
		config.Dial = c.dial
	}
	// HTTP/1.1 only: under HTTP/2 all downloads would share one connection's
	// bandwidth and stalls.
	c.direct = &http.Transport{
		DialContext:            config.Dial,
		TLSClientConfig:        config.TLS,
		TLSHandshakeTimeout:    connectTimeout,
		DisableCompression:     true,
		MaxIdleConns:           2 * maxIdlePerHost,
		MaxIdleConnsPerHost:    maxIdlePerHost,
		IdleConnTimeout:        90 * time.Second,
		MaxResponseHeaderBytes: 256 << 10,
		Protocols:              new(http.Protocols),
	}
	c.direct.Protocols.SetHTTP1(true)
	c.proxied = c.direct.Clone()
	c.proxied.DialContext = (&net.Dialer{Timeout: connectTimeout}).DialContext
	c.proxied.Proxy = func(r *http.Request) (*url.URL, error) { return c.proxy(r.URL) }
	c.client = &http.Client{Transport: c, CheckRedirect: checkRedirect}
	return c
}

func (c *Client) dial(ctx context.Context, kind, target string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, address string, _ syscall.RawConn) error {
		resolved, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return c.guard.checkDial(target, resolved.Addr())
	}}
	return dialer.DialContext(ctx, kind, target)
}

// Do sends a request, and follows its redirects.
func (c *Client) Do(r *http.Request) (*http.Response, error) { return c.client.Do(r) }

// RoundTrip makes one step of Do.
func (c *Client) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := c.route(r)
	if err != nil {
		return nil, err
	}
	// net/http's own complaint would quote the URL, signature and all.
	if _, err := url.Parse(resp.Header.Get("Location")); err != nil && resp.StatusCode/100 == 3 {
		_ = resp.Body.Close()
		return nil, refusedError{errors.New("it redirects to a malformed URL")}
	}
	return resp, nil
}

func (c *Client) route(r *http.Request) (*http.Response, error) {
	proxy, err := c.proxy(r.URL)
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		return c.direct.RoundTrip(r)
	}
	if err := c.guard.checkName(r.URL); err != nil {
		return nil, err
	}
	resp, err := c.proxied.RoundTrip(r)
	if err != nil {
		return nil, fmt.Errorf("through proxy %s: %w", proxy.Host, err)
	}
	return resp, nil
}

// CloseIdle closes the connections that are not in use.
func (c *Client) CloseIdle() {
	c.direct.CloseIdleConnections()
	c.proxied.CloseIdleConnections()
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return refusedError{fmt.Errorf("more than %d redirects", maxRedirects)}
	}
	if err := CheckNoDowngrade(via[len(via)-1].URL, next.URL); err != nil {
		return err
	}
	next.Header.Del("Referer") // It could hold a signed URL.
	if !SameSite(via[0].URL, next.URL) {
		// net/http would keep it for a subdomain or another port.
		next.Header.Del("Authorization")
		if next.Method == http.MethodPost {
			return refusedError{fmt.Errorf("refused to send a login on to %s", next.URL.Host)}
		}
	}
	return nil
}

// CheckNoDowngrade refuses to go from TLS to plain HTTP.
func CheckNoDowngrade(from, to *url.URL) error {
	if from.Scheme == "https" && to.Scheme != "https" {
		return refusedError{fmt.Errorf("refused to go from TLS to %s://%s", to.Scheme, to.Host)}
	}
	return nil
}

// SameSite reports whether two URLs have the same scheme, host and port.
func SameSite(a, b *url.URL) bool { return a.Scheme == b.Scheme && hostPort(a) == hostPort(b) }
