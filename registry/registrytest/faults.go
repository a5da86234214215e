package registrytest

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Match selects requests. An empty field matches all.
type Match struct {
	Method string
	// Path is any part of the path, such as "/manifests/", "/token" or a digest.
	Path string
}

func (m Match) matches(method, path string) bool {
	return (m.Method == "" || m.Method == method) && strings.Contains(path, m.Path)
}

// Fault is something that goes wrong with the requests that it matches.
// Positions count from the start of the content, and apply to each response
// that covers them. Zero turns one off.
type Fault struct {
	Match
	// Times limits how often the fault strikes. Zero means always.
	Times int
	// Every makes it strike only at each such chance. Zero means at each one.
	Every int

	Hang        bool          // no headers until the fault is lifted
	Drop        bool          // the connection closes with no answer, as behind a balancer with no backend
	Delay       time.Duration // late headers
	Status      int           // this status in place of the answer
	RetryAfter  string        // with Status
	Location    string        // with Status
	Challenge   string        // with Status: a WWW-Authenticate header
	Page        bool          // with Status: a web server's page in place of a registry's error
	Body        string        // with Status: this body, of the type ContentType
	ContentType string

	StallAt   int64 // the body stops before this byte until the fault is lifted
	CutAt     int64 // the connection closes before this byte
	CorruptAt int64 // this byte is flipped

	Trickle   time.Duration // the body comes one byte at a time, at this interval
	TrickleAt int64         // with Trickle: from this byte on

	chances, struck int
	lifted          chan struct{}
}

// Inject adds a fault, and returns the function that lifts it.
func (u *Upstream) Inject(f Fault) (lift func()) {
	f.lifted = make(chan struct{})
	u.mu.Lock()
	defer u.mu.Unlock()
	u.faults = append(u.faults, &f)
	return sync.OnceFunc(func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.faults = slices.DeleteFunc(u.faults, func(other *Fault) bool { return other == &f })
		close(f.lifted)
	})
}

// strike finds a fault for r among those that apply, and counts it.
func (u *Upstream) strike(r *http.Request, applies func(*Fault) bool) *Fault {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, f := range u.faults {
		if f.matches(r.Method, r.URL.Path) && (f.Times == 0 || f.struck < f.Times) && applies(f) {
			f.chances++
			if f.chances%max(1, f.Every) == 0 {
				f.struck++
				return f
			}
		}
	}
	return nil
}

// FaultsStruck is how often the faults that have not been lifted have struck.
func (u *Upstream) FaultsStruck() (count int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, f := range u.faults {
		count += f.struck
	}
	return count
}

// failEarly applies latency and the faults that come before the headers, and
// reports whether the request is over.
func (u *Upstream) failEarly(w http.ResponseWriter, r *http.Request) bool {
	wait(r, time.After(u.options.Latency))
	f := u.strike(r, func(f *Fault) bool { return f.Hang || f.Drop || f.Delay > 0 || f.Status != 0 })
	if f == nil {
		return false
	}
	wait(r, time.After(f.Delay))
	if f.Hang {
		wait(r, f.lifted)
	}
	if f.Drop {
		panic(http.ErrAbortHandler)
	}
	if f.Status == 0 {
		return false
	}

	headers := map[string]string{"Retry-After": f.RetryAfter, "Location": f.Location, "Www-Authenticate": f.Challenge}
	for name, value := range headers {
		if value != "" {
			w.Header().Set(name, value)
		}
	}
	switch {
	case f.Body != "":
		w.Header().Set("Content-Type", f.ContentType)
		w.WriteHeader(f.Status)
		_, _ = io.WriteString(w, f.Body)
	case f.Page:
		http.Error(w, "default backend", f.Status)
	default:
		refuse(w, f.Status, "INJECTED")
	}
	return true
}

// wait abandons the request if its client leaves first.
func wait[T any](r *http.Request, until <-chan T) {
	select {
	case <-until:
	case <-r.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

// Request is a request that the upstream received.
type Request struct {
	Method, Path string
	Header       http.Header

	sent, status atomic.Int64
}

// statusRecorder notes the status of a request's answer.
type statusRecorder struct {
	http.ResponseWriter
	record *Request
}

func (w statusRecorder) WriteHeader(status int) {
	w.record.status.Store(int64(status))
	w.ResponseWriter.WriteHeader(status)
}

func (w statusRecorder) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (u *Upstream) record(r *http.Request) *Request {
	request := &Request{Method: r.Method, Path: r.URL.Path, Header: r.Header}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.requests = append(u.requests, request)
	return request
}

// Requests returns the matching requests so far, oldest first.
func (u *Upstream) Requests(m Match) []*Request {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(u.requests), func(r *Request) bool { return !m.matches(r.Method, r.Path) })
}

// Count is the number of matching requests so far.
func (u *Upstream) Count(m Match) int { return len(u.Requests(m)) }

// CountRefusals is the number of requests so far that have been refused with a status.
func (u *Upstream) CountRefusals(status int) (count int) {
	for _, r := range u.Requests(Match{}) {
		if r.status.Load() == int64(status) {
			count++
		}
	}
	return count
}

// BytesSent is the manifest and blob bytes sent to matching requests so far.
func (u *Upstream) BytesSent(m Match) (total int64) {
	for _, r := range u.Requests(m) {
		total += r.sent.Load()
	}
	return total
}

// ResetCounts forgets the requests so far.
func (u *Upstream) ResetCounts() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.requests = nil
}
