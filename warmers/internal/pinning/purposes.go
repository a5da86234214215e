package pinning

import (
	"cmp"
	"slices"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/internal/lists"
)

// The reasons of a [Purpose].
const (
	ForList      = "list"
	ForWorkloads = "workloads"
	ForGrace     = "grace-period"
	ForTagDelay  = "tag-delay"
)

// Purpose says why an image is pinned.
type Purpose struct {
	Reason string    `json:"reason"`
	List   lists.Key `json:"list,omitzero"`
	// Reference is how the list names the image.
	Reference string `json:"reference,omitempty"`
	// Until is zero for a pin that does not expire.
	Until time.Time `json:"until,omitzero"`
}

// Purposes says why the lists pin the images that have these top manifests.
func (p *Pins) Purposes(roots map[oci.Digest]bool) map[oci.Digest][]Purpose {
	purposes := map[oci.Digest][]Purpose{}
	for _, name := range p.names(complete, "") {
		pin := p.get(name)
		// The pin on a platform that an edit has dropped leaves the top manifest out.
		if !roots[pin.Root] || !slices.Contains(pin.Digests, pin.Root) {
			continue
		}
		purpose := Purpose{
			Reason:    ForList,
			List:      lists.KeyAtStartOf(string(name.holder)),
			Reference: name.holder.reference(),
			Until:     pin.Until,
		}
		if pin.Budgeted {
			purpose.Reason = ForWorkloads
		} else if expires(pin) {
			purpose.Reason = ForGrace
		}
		purposes[pin.Root] = append(purposes[pin.Root], purpose)
	}

	for _, all := range purposes {
		slices.SortFunc(all, func(a, b Purpose) int {
			return cmp.Or(a.Until.Compare(b.Until), lists.Compare(a.List, b.List), cmp.Compare(a.Reference, b.Reference))
		})
	}
	return purposes
}
