package nodeconfig

import (
	"fmt"
	"slices"
	"strings"
)

// signedRegistries are those for which the stock policy.json of RHEL demands Red Hat's signature.
var signedRegistries = []string{"registry.access.redhat.com", "registry.redhat.io"}

const whySignaturesFail = "where policy.json demands Red Hat's signatures, as on stock RHEL, " +
	"they are looked up under the mirror's name and not found, and the pull fails with no fallback"

// withoutSignedRegistries leaves the signedRegistries out, unless they are asked for, and says why.
func (t target) withoutSignedRegistries() (hosts, notes []string) {
	var leftOut, kept []string
	for _, host := range t.hosts {
		switch {
		case !slices.Contains(signedRegistries, host):
			hosts = append(hosts, host)
		case matchesAny(t.Include, host):
			hosts = append(hosts, host)
			kept = append(kept, host)
		default:
			leftOut = append(leftOut, host)
		}
	}
	if len(leftOut) > 0 {
		notes = append(notes, fmt.Sprintf("There is no entry for %s: %s. If your nodes do not check them, add --include %s.",
			strings.Join(leftOut, " or "), whySignaturesFail, strings.Join(leftOut, ",")))
	}
	if len(kept) > 0 {
		notes = append(notes, fmt.Sprintf("Try a pull from %s: %s.", strings.Join(kept, " and "), whySignaturesFail))
	}
	return hosts, notes
}

// warnings are the ways in which nodes would bypass the mirror in silence.
func (t target) warnings(f format) (notes []string) {
	if len(t.wildcards) > 0 && !t.CatchAll {
		notes = append(notes, fmt.Sprintf(
			"There is no entry for %s: name each host with --upstream or, where the runtime is containerd, use --default.",
			strings.Join(t.wildcards, ", ")))
	}
	if strings.HasSuffix(strings.TrimSuffix(t.url.Hostname(), ".cluster.local"), ".svc") {
		notes = append(notes, "Nodes do not usually resolve cluster DNS names, and would bypass this mirror in silence.")
	}
	if f.readsHostsTOML && strings.Contains(t.url.Hostname(), ":") {
		notes = append(notes, "containerd 1.x cannot read an IPv6 address in hosts.toml, and would bypass this mirror. "+
			"Use containerd 2, or give --mirror a host name.")
	}
	return notes
}
