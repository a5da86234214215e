package preflight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/larder/larder/registry/oci"
)

func platformOf(d oci.Descriptor) oci.Platform {
	if d.Platform == nil {
		return oci.Platform{}
	}
	return oci.PlatformOf(*d.Platform)
}

// choose picks the entries of an index that a pull of the wanted platforms could follow.
func (w *walk) choose(entries []oci.Descriptor) (chosen []oci.Descriptor) {
	var built, unlabelled []oci.Descriptor
	for _, entry := range entries {
		p := platformOf(entry)
		switch {
		case p.Real():
			built = append(built, entry)
			w.locked(func() { w.offered = append(w.offered, p) })
		case p.OS != "unknown" && entry.Annotations["vnd.docker.reference.type"] == "":
			w.locked(func() { w.unlabelled = true })
			unlabelled = append(unlabelled, entry) // The rest are attestations, which no node pulls.
		}
	}
	if len(w.options.Platforms) == 0 {
		return append(built, unlabelled...)
	}
	for _, wanted := range w.options.Platforms {
		best := bestFor(wanted, built)
		if len(best) == 0 {
			best = unlabelled
		}
		chosen = append(chosen, best...)
	}
	return chosen
}

// bestFor gives the entries for the platform that containerd prefers on wanted. There can
// be several, as for each release of Windows.
func bestFor(wanted oci.Platform, entries []oci.Descriptor) (best []oci.Descriptor) {
	for _, entry := range entries {
		p := platformOf(entry)
		switch {
		case !wanted.Runs(p):
		case len(best) == 0 || wanted.Prefers(p, platformOf(best[0])):
			best = []oci.Descriptor{entry}
		case p == platformOf(best[0]):
			best = append(best, entry)
		}
	}
	return best
}

func (w *walk) missingPlatforms() *Failure {
	if len(w.offered) == 0 {
		if len(w.image.Blobs)+w.foreign == 0 && len(w.options.Platforms) > 0 {
			return failuref(PlatformMissing, "it has no image for any platform")
		}
		return nil // An artifact runs nowhere, and pulls everywhere.
	}
	w.warnOfFallbacks()
	missing := slices.DeleteFunc(slices.Clone(w.options.Platforms), func(wanted oci.Platform) bool {
		return slices.ContainsFunc(w.offered, wanted.Runs)
	})
	if len(missing) == 0 {
		return nil
	}
	failure := failuref(PlatformMissing, "no image for %s; it has %s", names(missing), names(w.offered))
	if w.options.AnyPlatform && len(missing) < len(w.options.Platforms) {
		w.image.Warnings = append(w.image.Warnings, failure.Detail)
		return nil
	}
	return failure
}

// warnOfFallbacks is for an image that pulls, but that a processor or kernel with no 32-bit mode cannot start.
func (w *walk) warnOfFallbacks() {
	for _, wanted := range w.options.Platforms {
		usable := slices.DeleteFunc(slices.Clone(w.offered), func(p oci.Platform) bool { return !wanted.Runs(p) })
		native := slices.ContainsFunc(usable, func(p oci.Platform) bool { return p.Architecture == wanted.Architecture })
		if len(usable) > 0 && !native {
			w.image.Warnings = append(w.image.Warnings,
				fmt.Sprintf("no image for %s; containerd falls back on the 32-bit %s, which not every node can run",
					wanted, names(usable)))
		}
	}
}

func names(platforms []oci.Platform) string {
	var all []string
	for _, p := range platforms {
		all = append(all, p.String())
	}
	slices.Sort(all)
	return strings.Join(slices.Compact(all), ", ")
}
