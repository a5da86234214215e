package upstream

import (
	"context"
	"net/http"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
)

// A probe keeps an endpoint's reported health current while no pull or list asks it anything.
// It sends no credentials, and no pull waits for it or goes by its result.
const (
	// inUseFor is how long after its last real request an endpoint is probed.
	inUseFor     = time.Hour
	probeTimeout = 10 * time.Second
	// looksPerInterval is how often in each interval Larder looks for probes that are due.
	looksPerInterval = 4
)

// probeState is guarded by the mutex of the health that holds it.
type probeState struct {
	lastUse  time.Time
	lastRepo string // that of the last real request
	running  bool
	failure  error // of the last probe, unless a call has gone well since
}

// probeKey marks the context of a probe, whose requests the metrics leave out.
type probeKey struct{}

func isProbe(ctx context.Context) bool { return ctx.Value(probeKey{}) != nil }

func (s *Set) probes() bool { return s.config.ProbeInterval > 0 && !s.config.Offline }

// probeUntilClosed probes each endpoint that is in use, whenever its health is older than the interval.
func (s *Set) probeUntilClosed(ctx context.Context) {
	var running background.Group
	defer running.Wait()
	for pause.For(ctx, s.config.ProbeInterval/looksPerInterval) {
		for _, o := range s.origins() {
			for _, e := range o.endpoints {
				if repo, due := e.health.beginProbe(s.config.ProbeInterval); due {
					running.Go(func() { e.probe(ctx, repo) })
				}
			}
		}
	}
}

func (e *endpoint) probe(ctx context.Context, repo string) {
	timeout := oci.Errorf(oci.Timeout, "%s did not answer a probe within %s", e.api.Host, probeTimeout)
	probing, cancel := context.WithTimeoutCause(context.WithValue(ctx, probeKey{}, true), probeTimeout, timeout)
	defer cancel()

	err := e.sendProbe(probing, repo)
	if ctx.Err() != nil {
		return
	}
	failedBefore := e.health.endProbe(err)
	switch {
	case err != nil && !failedBefore:
		e.log.Warn("the upstream fails its health probe", "cause", err)
	case err == nil && failedBefore:
		e.log.Info("the upstream passes its health probe again")
	}
}

// sendProbe asks for /v2/, which settles most cases.
func (e *endpoint) sendProbe(ctx context.Context, repo string) error {
	resp, err := e.send(ctx, e.pingRequest(), "")
	if err != nil {
		return err
	}
	refusal := failure(resp, e.api)
	atRoot := answerOf(refusal)
	switch {
	case atRoot.status >= http.StatusInternalServerError || refusal.Kind == oci.RateLimited:
		return refusal
	case !atRoot.isRegistryRoot():
		// It is a firewall, or a registry that serves nothing at /v2/. The body of an answer about a manifest tells which.
		return e.probeManifests(ctx, http.MethodGet, repo)
	case e.health.inOutage():
		// A registry that fails every call may still answer at /v2/.
		return e.probeManifests(ctx, http.MethodHead, repo)
	}
	return nil
}

// probeManifests asks for a manifest that cannot exist, and so costs no quota. A working registry refuses that.
func (e *endpoint) probeManifests(ctx context.Context, method, repo string) error {
	r := source{endpoint: e, repo: repo}.manifestRequest(method, oci.Reference{Digest: oci.DigestOf(nil)})
	r.anonymous = true
	resp, err := e.sendLoggedIn(ctx, r)
	if err == nil {
		defer discard(resp)
		return e.checkNotAPage(ctx, resp)
	}
	switch statusOf(err) {
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return nil
	}
	if oci.Refused(err) {
		return nil
	}
	return err
}

func (h *health) noteUse(repo string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.probe.lastUse = time.Now()
	h.probe.lastRepo = repo
}

// inUse reports whether there has been a real request lately. The caller holds h.mu.
func (h *health) inUse() bool {
	return !h.probe.lastUse.IsZero() && time.Since(h.probe.lastUse) < inUseFor
}

// inOutage reports whether the last real call failed for want of a working registry.
func (h *health) inOutage() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return isOutage(h.failure)
}

func isOutage(err error) bool {
	return err != nil && (oci.KindOf(err) == oci.Unreachable || oci.KindOf(err) == oci.Timeout)
}

func (h *health) beginProbe(interval time.Duration) (repo string, due bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	backingOff := now.Before(oci.RetryAt(h.failure)) || now.Before(oci.RetryAt(h.probe.failure))
	quiet := now.Sub(h.checked) >= interval && (!h.checked.IsZero() || now.Sub(h.probe.lastUse) >= interval)
	if !h.inUse() || !quiet || backingOff || h.probe.running {
		return "", false
	}
	h.probe.running = true
	return h.probe.lastRepo, true
}

// endProbe lets a probe that went well end an outage or a passing rate limit.
// It says nothing of a rejected login or a spent quota, so those stand.
func (h *health) endProbe(err error) (failedBefore bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	failedBefore = h.probe.failure != nil
	h.probe.running = false
	h.probe.failure = err
	h.checked = time.Now()

	passingLimit := oci.KindOf(h.failure) == oci.RateLimited && !answerOf(h.failure).quotaSpent
	if err == nil && (isOutage(h.failure) || passingLimit) {
		h.failure = nil
	}
	return failedBefore
}
