package upstream

import (
	"cmp"
	"time"

	"github.com/larder/larder/registry/oci"
)

// Status is how an upstream, at one of its URLs, has been answering.
type Status struct {
	Name string `json:"name"`
	URL  string `json:"url"`
	// Health is "unused", "ok", or the kind of the failure that came last.
	Health     string    `json:"health"`
	Detail     string    `json:"detail,omitempty"`
	LastAnswer time.Time `json:"lastAnswer,omitzero"`
	RetryAt    time.Time `json:"retryAt,omitzero"`
	Quota      *Quota    `json:"quota,omitempty"`
	// Checked is when a call or a probe last told the health.
	Checked time.Time `json:"checked,omitzero"`
	// Probed is set while probes keep the health current.
	Probed bool `json:"probed,omitempty"`
	// Login is set for a cloud login.
	Login *CloudLogin `json:"login,omitempty"`
}

// Statuses reports on each endpoint, from memory. An upstream with several URLs has one for each, in their order.
func (s *Set) Statuses() []Status {
	statuses := []Status{}
	for _, o := range s.origins() {
		for _, e := range o.endpoints {
			statuses = append(statuses, e.status())
		}
	}
	return statuses
}

func (e *endpoint) status() Status {
	e.health.mu.Lock()
	defer e.health.mu.Unlock()
	status := Status{
		Name:       e.upstream.name,
		URL:        e.apiURL(),
		Health:     "ok",
		LastAnswer: e.health.lastAnswer,
		Checked:    e.health.checked,
		Probed:     e.set.probes() && e.health.inUse(),
		Quota:      e.quota.current(),
		Login:      e.cloudLogin(),
	}
	if err := cmp.Or(e.health.probe.failure, e.health.failure); err != nil {
		status.Health = string(oci.KindOf(err))
		status.Detail = err.Error()
		status.RetryAt = oci.RetryAt(err)
	} else if status.LastAnswer.IsZero() {
		status.Health = "unused"
	}
	return status
}

// Healthy reports whether the registry itself has not failed since a call to it last worked.
func (o *Origin) Healthy() bool {
	o.home.health.mu.Lock()
	defer o.home.health.mu.Unlock()
	return o.home.health.failure == nil
}
