package upstream

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
)

// A probe keeps an endpoint's reported health current while no pull or list asks it anything.
// It sends no credentials, and stays out of the back-offs, the quota and the latency that pulls go by.
const (
	// inUseFor is how long after its last real request an endpoint is probed.
	inUseFor     = time.Hour
	probeTimeout = 10 * time.Second
	// looksPerInterval is how often in each interval Larder looks for probes that are due.
	looksPerInterval = 4
)

// probeState is guarded by the mutex of the health that holds it.
type probeState struct {
	// lastUse and lastTarget are those of the last real request.
	lastUse    time.Time
	lastTarget probeTarget

	started time.Time
	running bool
	failure error // of the last probe, unless a call has gone well since
}

// probeTarget is what a probe keeps of a real request.
type probeTarget struct {
	repo   string
	isBlob bool
}

// probeResult is how a probe ended.
type probeResult struct {
	err error
	// lookedUp is set if the registry said that it has no such manifest, which a proxy that asks for a login cannot.
	lookedUp bool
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

	result := e.sendProbe(probing, repo)
	if ctx.Err() != nil {
		return
	}
	failedBefore := e.health.endProbe(result)
	switch {
	case result.err != nil && !failedBefore:
		e.log.Warn("the upstream fails its health probe", "cause", result.err)
	case result.err == nil && failedBefore:
		e.log.Info("the upstream passes its health probe again")
	}
}

// sendProbe asks for /v2/, which settles most cases.
func (e *endpoint) sendProbe(ctx context.Context, repo string) probeResult {
	resp, err := e.send(ctx, e.pingRequest(), "")
	if err != nil {
		return probeResult{err: err}
	}
	asFailure := failure(resp, e.api)
	atRoot := answerOf(asFailure)
	switch {
	case atRoot.status >= http.StatusInternalServerError || atRoot.status == http.StatusTooManyRequests:
		return probeResult{err: asFailure}
	case !atRoot.isRegistryRoot():
		// It is a firewall, or a registry that serves nothing at /v2/. The body of an answer about a manifest tells which.
		return e.probeManifests(ctx, http.MethodGet, repo)
	case e.health.inOutage():
		// A registry that fails every call may still answer at /v2/.
		return e.probeManifests(ctx, http.MethodHead, repo)
	}
	return probeResult{}
}

// probeManifests asks for a manifest that cannot exist, and so costs no quota. A working registry refuses that.
func (e *endpoint) probeManifests(ctx context.Context, method, repo string) probeResult {
	r := source{endpoint: e, repo: repo}.manifestRequest(method, oci.Reference{Digest: oci.DigestOf(nil)})
	resp, err := e.authenticate(ctx, r, anonymous)
	if err == nil {
		defer discard(resp)
		return probeResult{err: e.checkNotAPage(ctx, resp)}
	}
	dislikesTheQuestion := []int{http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotImplemented}
	if oci.Refused(err) || slices.Contains(dislikesTheQuestion, statusOf(err)) {
		return probeResult{lookedUp: oci.KindOf(err) == oci.NotFound}
	}
	return probeResult{err: err}
}

func (h *health) noteUse(r request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.probe.lastUse = time.Now()
	h.probe.lastTarget = probeTarget{repo: r.repo, isBlob: r.route == "blobs"}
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

// beginProbe does not wait for a quiet interval while calls fail: a probe that has met an outage can tell when it ends.
func (h *health) beginProbe(interval time.Duration) (repo string, due bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	backingOff := now.Before(oci.RetryAt(h.failure)) || now.Before(oci.RetryAt(h.probe.failure))
	probedLately := h.probe.running || now.Sub(h.probe.started) < interval
	usedLately := now.Sub(h.probe.lastUse) < interval
	if !h.inUse() || backingOff || probedLately || usedLately && !isOutage(h.failure) {
		return "", false
	}
	h.probe.started = now
	h.probe.running = true
	return h.probe.lastTarget.repo, true
}

func (h *health) endProbe(result probeResult) (failedBefore bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	failedBefore = h.probe.failure != nil
	if result.err == nil && h.isOverAfter(result) {
		h.failure = nil
	}
	h.probe.running = false
	h.probe.failure = result.err
	if result.err != nil || h.failure == nil { // Otherwise the health is still that of the last call.
		h.checked = time.Now()
	}
	return failedBefore
}

// isOverAfter reports whether a probe that went well shows that the last call's failure is over. The caller holds h.mu.
func (h *health) isOverAfter(result probeResult) bool {
	switch {
	case oci.KindOf(h.failure) == oci.RateLimited:
		return !answerOf(h.failure).quotaSpent
	case !isOutage(h.failure):
		return false // A probe does not log in.
	case h.probe.failure != nil:
		return true // The probes met the same outage.
	case h.probe.lastTarget.isBlob:
		return false // It may be a CDN that fails, which a probe never asks.
	}
	return statusOf(h.failure) == 0 || result.lookedUp
}
