// Package nodeconfig writes the node's side: the files that send a container
// runtime's pulls to the mirror, with the origin as the fallback.
package nodeconfig

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ryanuber/go-glob"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/registry/oci"
)

// Config describes a mirror as nodes see it.
type Config struct {
	// Mirror is the URL at which nodes reach the pull API.
	Mirror string
	// Upstreams are the names that the mirror serves, wildcards included.
	Upstreams []string
	// CatchAll also sends every other registry's pulls to the mirror.
	CatchAll bool
	// CAFile is the path, on the node, of the CA of the mirror's certificate.
	CAFile string
	// CA is that CA itself, for the platforms whose files carry it.
	CA string
	// Except are upstreams to leave out, such as those that a node needs in order to boot.
	Except []string
	// Include are upstreams to keep, although the runtime's plan would leave them out.
	Include []string
	// Agent names the node agent whose files these are. They then have a mark of its own, and an entry for
	// [oci.ProbeHost].
	Agent string
	// Spegel, if there is one, is asked before the mirror.
	Spegel Spegel
	// Relays are URLs on the node, by registry, that are asked for content before all else.
	Relays map[string][]string
}

// File is one file of a runtime's configuration.
type File struct {
	Path    string `json:"path"` // relative to the Plan's Dir
	Content string `json:"content"`
}

// Plan is everything that one runtime needs.
type Plan struct {
	Dir   string   `json:"dir"` // where the runtime usually looks
	Files []File   `json:"files"`
	Notes []string `json:"notes"` // what the operator must still do or know

	// owned matches the files that an earlier plan may have left.
	owned string
	// mark is the first line of those files, if it is not the usual marker.
	mark string
	// merge combines a file with one that holds other settings too.
	merge func(existing []byte) ([]byte, error)
	// spegel and mirror, which is a URL, tell Spegel's files from those of other tools.
	spegel Spegel
	mirror string
}

// target is a Config that has been checked.
type target struct {
	Config
	url       *url.URL
	hosts     []string
	wildcards []string
}

// format is how one runtime is configured.
type format struct {
	plan func(target) (Plan, error)
	// checksSignatures is set for runtimes whose stock policy on Red Hat's systems demands signatures.
	checksSignatures bool
	// readsHostsTOML is set where the mirror's URL ends up in a hosts.toml.
	readsHostsTOML bool
	// carriesCA is set where the files hold the mirror's CA itself.
	carriesCA bool
	// takesSpegel is set where the files can name Spegel, and embedsSpegel where the runtime has its own.
	takesSpegel, embedsSpegel bool
}

var runtimes = map[string]format{
	"containerd":        {plan: containerd, readsHostsTOML: true, takesSpegel: true},
	"k3s":               {plan: rancher("k3s", 6443), readsHostsTOML: true, embedsSpegel: true},
	"rke2":              {plan: rancher("rke2", 9345), readsHostsTOML: true, embedsSpegel: true},
	"crio":              {plan: containers, checksSignatures: true},
	"podman":            {plan: containers, checksSignatures: true},
	"docker":            {plan: docker},
	"docker-containerd": {plan: dockerContainerd, readsHostsTOML: true},
	"openshift":         {plan: openShift, checksSignatures: true, carriesCA: true},
	"nodeadm":           {plan: nodeadm, readsHostsTOML: true, carriesCA: true, takesSpegel: true},
	"bottlerocket":      {plan: bottlerocket, readsHostsTOML: true, carriesCA: true},
	"talos":             {plan: talos, readsHostsTOML: true, carriesCA: true},
	"kind":              {plan: kind, readsHostsTOML: true, carriesCA: true, takesSpegel: true},
}

// formatOf ignores case and hyphens, as in CRI-O.
func formatOf(runtime string) (format, error) {
	for name, f := range runtimes {
		if strings.EqualFold(strings.ReplaceAll(name, "-", ""), strings.ReplaceAll(runtime, "-", "")) {
			return f, nil
		}
	}
	return format{}, fmt.Errorf("unknown runtime %q: choose one of %s", runtime, strings.Join(Runtimes(), ", "))
}

// Runtimes lists the runtimes that there are plans for.
func Runtimes() []string { return slices.Sorted(maps.Keys(runtimes)) }

// CarriesCA reports whether a runtime's files hold the mirror's CA itself, and not a path on the node.
func CarriesCA(runtime string) bool {
	f, _ := formatOf(runtime) // An unknown one carries nothing.
	return f.carriesCA
}

// NewPlan returns the files for a runtime.
func NewPlan(runtime string, c Config) (Plan, error) {
	f, err := formatOf(runtime)
	if err != nil {
		return Plan{}, err
	}
	if err := c.Spegel.checkFor(f); err != nil {
		return Plan{}, err
	}
	t, err := newTarget(c)
	if err != nil {
		return Plan{}, err
	}

	var signatureNotes []string
	if f.checksSignatures {
		t.hosts, signatureNotes = t.withoutSignedRegistries()
	}

	p, err := f.plan(t)
	if err == nil && len(t.hosts) == 0 && !c.CatchAll {
		err = errors.New("there is no upstream to write an entry for; a wildcard needs --default")
		if len(signatureNotes) > 0 {
			err = fmt.Errorf("there is no upstream to write an entry for. %s", signatureNotes[0])
		}
	}
	p.Notes = slices.Concat(p.Notes, signatureNotes, c.Spegel.notes(), t.warnings(f))
	return p, err
}

func newTarget(c Config) (target, error) {
	mirror, isBase := text.ParseBaseURL(strings.TrimSuffix(c.Mirror, "/"))
	if !isBase || !oci.ValidHost(mirror.Host) {
		return target{}, fmt.Errorf("the mirror must be http://HOST[:PORT] or https://HOST[:PORT], not %q", c.Mirror)
	}
	_, err := strconv.ParseUint(cmp.Or(mirror.Port(), "0"), 10, 16)
	if err != nil || net.ParseIP(mirror.Hostname()).IsUnspecified() {
		return target{}, fmt.Errorf("%s is not an address that a node could reach", mirror.Host)
	}

	if c.CAFile+c.CA != "" && mirror.Scheme != "https" {
		return target{}, errors.New("a CA file needs an https:// mirror")
	}
	if c.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(c.CA)) || strings.Contains(c.CA, "PRIVATE KEY") {
		return target{}, errors.New("the mirror's CA file must have PEM certificates, and no key")
	}
	if c.Spegel.URL() == mirror.String() {
		return target{}, errors.New("--spegel is the address of the mirror itself")
	}
	if c.CatchAll && len(c.Except) > 0 {
		return target{}, errors.New("--default would take in what --except leaves out")
	}
	for _, pattern := range c.Include {
		if !slices.ContainsFunc(c.Upstreams, func(name string) bool { return matchesAny([]string{pattern}, name) }) {
			return target{}, fmt.Errorf("--include %s is not one of the upstreams; add it with --upstream", pattern)
		}
	}

	t := target{Config: c, url: mirror}
	for _, name := range c.Upstreams {
		switch {
		case matchesAny(c.Except, name):
		case strings.Contains(name, "*"):
			t.wildcards = append(t.wildcards, name)
		default:
			t.hosts = append(t.hosts, name)
		}
	}
	return t, nil
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return glob.Glob(oci.CanonicalHost(strings.TrimSpace(pattern)), name)
	})
}

// mirrorKeys lists the hosts for the formats that spell the catch-all as a host named "*".
func (t target) mirrorKeys() []string {
	if t.CatchAll {
		return append(slices.Clone(t.hosts), "*")
	}
	return t.hosts
}
