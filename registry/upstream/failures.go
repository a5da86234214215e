package upstream

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/larder/larder/registry/oci"
)

// NoteFailure counts err, if there is one, against the origin, and returns it.
// The origin's own methods do so for theirs.
func (o *Origin) NoteFailure(ctx context.Context, err error) error {
	return o.homeSource(oci.Repo{}).noteFailure(ctx, err)
}

// noteFailure counts err, if there is one, against the source's endpoint, and returns it.
func (s source) noteFailure(ctx context.Context, err error) error {
	e := s.endpoint
	if err == nil || ctx.Err() != nil || e.set.config.Offline || errors.Is(err, errQuotaKept) {
		return err
	}
	if _, isHead := errors.AsType[headError](err); isHead && headUnhelpful(err) {
		return err
	}
	if s.client == anonymous { // One client's failure is not the endpoint's.
		e.health.noteFailure(err)
		// Another URL may well serve the pull, and then nothing else would tell.
		if len(e.upstream.endpoints) > 1 && !oci.Refused(err) {
			e.failureLog.Do(func() { e.log.Warn("one of the upstream's URLs is failing", "cause", err) })
		}
	}
	e.set.metrics.failures.Add(ctx, 1, e.upstream.attributes(attribute.String("cause", string(oci.KindOf(err)))))
	return err
}

// noteFailure remembers a failure of the upstream as a whole, until a call works.
func (h *health) noteFailure(err error) {
	switch oci.KindOf(err) {
	case oci.Unreachable, oci.Timeout, oci.RateLimited, oci.LoginRejected:
		h.mu.Lock()
		defer h.mu.Unlock()
		h.failure = err
		h.checked = time.Now()
	}
}

func (h *health) clearFailure() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failure = nil
	h.probe.failure = nil
	h.checked = time.Now()
}
