// Package calls carries signed requests and answers between replicas.
//
// A request is signed with its time and a nonce, and its answer with that
// signature. So both sides prove that they have the key, which is never sent.
package calls

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	// Prefix starts every route between replicas.
	Prefix = "/peer/v1/"
	// Timeout is the most that a peer can delay a pull by not saying whether it has something.
	Timeout = 500 * time.Millisecond

	maxSkew     = 5 * time.Minute
	maxQuestion = 64 << 10
	maxAnswer   = 256 << 20

	nonceHeader     = "Larder-Nonce"
	signatureHeader = "Larder-Signature"
)

var (
	// ErrUnknown is wrapped by the error from a replica that does not have a call.
	ErrUnknown = errors.New("the replica does not know this call")

	errUnsigned = errors.New("its answer is not signed with the cluster key")
	errRejected = errors.New("it has another cluster key, or its clock is over 5 minutes off")
)

// Members is what calls need of the membership.
type Members interface {
	// Secret returns the cluster key.
	Secret() []byte
	// NoteCall records whether a peer has answered.
	NoteCall(url string, err error)
}

// Endpoint is one replica's client and server.
type Endpoint struct {
	members Members
	client  *http.Client
	routes  *http.ServeMux
}

// New returns an endpoint with no routes. secure is for peers whose URL is https.
func New(members Members, secure *tls.Config) *Endpoint {
	client := &http.Client{
		Transport: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: Timeout}).DialContext,
			TLSClientConfig:     secure,
			MaxIdleConnsPerHost: 32,
			IdleConnTimeout:     10 * time.Second,
			DisableCompression:  true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &Endpoint{members: members, client: client, routes: http.NewServeMux()}
}

// Close ends the idle connections.
func (e *Endpoint) Close() { e.client.CloseIdleConnections() }

func (e *Endpoint) sign(parts ...string) string {
	mac := hmac.New(sha256.New, e.members.Secret())
	_, _ = fmt.Fprintf(mac, "%q", parts)
	return fmt.Sprintf("%x", mac.Sum(nil))
}

func (e *Endpoint) signed(header http.Header, parts ...string) bool {
	return hmac.Equal([]byte(header.Get(signatureHeader)), []byte(e.sign(parts...)))
}

// Handle adds a route. Its handler must call [Endpoint.SignAnswer].
func (e *Endpoint) Handle(pattern string, handler http.HandlerFunc) {
	e.routes.Handle(pattern, handler)
}

// ServeHTTP answers the other replicas, and nobody else.
func (e *Endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxQuestion)) // A short body fails the signature.
	nonce := r.Header.Get(nonceHeader)
	stamp, _, _ := strings.Cut(nonce, " ")
	sent, _ := time.Parse(time.RFC3339, stamp) // A malformed time is stale.
	stale := time.Since(sent).Abs() > maxSkew
	if stale || !e.signed(r.Header, "request", r.Method, r.URL.RequestURI(), nonce, string(body)) {
		const reason = "this route is for replicas with the same cluster key, and clocks within 5 minutes"
		http.Error(w, reason, http.StatusUnauthorized)
		return
	}

	r.Body = io.NopCloser(bytes.NewReader(body))
	e.routes.ServeHTTP(w, r)
}

// SignAnswer signs the answer to r.
func (e *Endpoint) SignAnswer(w http.ResponseWriter, r *http.Request, answer string) {
	w.Header().Set(signatureHeader, e.sign("answer", r.Header.Get(signatureHeader), answer))
}

// CheckAnswer fails unless resp has the signature of answer.
func (e *Endpoint) CheckAnswer(resp *http.Response, answer string) error {
	if !e.signed(resp.Header, "answer", resp.Request.Header.Get(signatureHeader), answer) {
		return errUnsigned
	}
	return nil
}

// Send makes a signed request. The caller must call [Endpoint.CheckAnswer].
func (e *Endpoint) Send(ctx context.Context, method, url, route string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, url+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	nonce := time.Now().UTC().Format(time.RFC3339) + " " + rand.Text()
	req.Header.Set(nonceHeader, nonce)
	req.Header.Set(signatureHeader, e.sign("request", method, route, nonce, string(body)))

	resp, err := e.client.Do(req)
	if err == nil && resp.StatusCode == http.StatusUnauthorized {
		return nil, errors.Join(errRejected, resp.Body.Close())
	}
	return resp, err
}

// Answer registers this replica's side of a call.
func Answer[Q, R any](e *Endpoint, name string, reply func(context.Context, Q) (R, error)) {
	e.Handle("POST "+Prefix+name, func(w http.ResponseWriter, r *http.Request) {
		var question Q
		var value R
		err := json.NewDecoder(r.Body).Decode(&question)
		if err == nil {
			value, err = reply(r.Context(), question)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}

		body, _ := json.Marshal(value) // Replies are plain data.
		e.SignAnswer(w, r, string(body))
		_, _ = w.Write(body)
	})
}

// Ask posts a question to one replica, and returns its reply. Both are JSON.
func (e *Endpoint) Ask(ctx context.Context, url, name string, timeout time.Duration, question []byte) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var body []byte
	resp, err := e.Send(limited, http.MethodPost, url, Prefix+name, question)
	if err == nil {
		defer resp.Body.Close() //nolint:errcheck // Only read.
		body, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	}
	if err == nil {
		// These two are not signed, and say nothing of the replica's health.
		switch resp.StatusCode {
		case http.StatusNotFound:
			return nil, fmt.Errorf("%s: %w: %s", url, ErrUnknown, name)
		case http.StatusConflict:
			return nil, fmt.Errorf("%s: %.300s", url, bytes.TrimSpace(body))
		}
		err = e.CheckAnswer(resp, string(body))
	}

	if ctx.Err() == nil {
		e.members.NoteCall(url, err)
	}
	return body, err
}
