package oci

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	containerd "github.com/containerd/platforms"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// Platform is what an image runs on, in the one spelling of each architecture.
type Platform struct{ OS, Architecture, Variant string }

var (
	platformPattern = regexp.MustCompile(`^([a-z0-9]+)/([a-z0-9_-]+)(?:/([a-z0-9._]+))?$`)
	// baseVariants are implied where none is given.
	baseVariants = map[string]string{"amd64": "v1", "arm64": "v8", "arm": "v7"}
)

// PlatformOf reads the platform of an index entry or an image config.
func PlatformOf(p v1.Platform) Platform {
	if p.Variant != "" && p.Variant[0] >= '0' && p.Variant[0] <= '9' {
		p.Variant = "v" + p.Variant
	}
	normal := containerd.Normalize(p)
	if p.OS == "" {
		normal.OS = "" // containerd would put in this machine's.
	}
	variant := cmp.Or(normal.Variant, baseVariants[normal.Architecture])
	return Platform{OS: normal.OS, Architecture: normal.Architecture, Variant: variant}
}

// ParsePlatforms reads OS/ARCH[/VARIANT] names. If one is "all", the result is empty.
func ParsePlatforms(names []string) ([]Platform, error) {
	var platforms []Platform
	var all bool
	for _, name := range names {
		name = strings.ToLower(strings.TrimSpace(name))
		if name == "all" {
			all = true
			continue
		}
		parts := platformPattern.FindStringSubmatch(name)
		if parts == nil {
			return nil, Errorf(Invalid, "%.100q is not a platform: write OS/ARCH, such as linux/arm64, or all", name)
		}
		p := PlatformOf(v1.Platform{OS: parts[1], Architecture: parts[2], Variant: parts[3]})
		if !slices.Contains(platforms, p) {
			platforms = append(platforms, p)
		}
	}
	if all {
		return nil, nil
	}
	return platforms, nil
}

// Real is false for the placeholder of an attestation or other artifact.
func (p Platform) Real() bool {
	return p.OS != "" && p.OS != "unknown" && p.Architecture != "" && p.Architecture != "unknown"
}

// Runs reports whether containerd, on a machine of platform p, takes an image built for
// another. That includes older variants, and the 32-bit images of a 64-bit machine.
func (p Platform) Runs(image Platform) bool {
	return containerd.Only(p.spec()).Match(image.spec())
}

// Prefers reports whether containerd, on a machine of platform p, takes an image for a before one for b.
func (p Platform) Prefers(a, b Platform) bool {
	return containerd.Only(p.spec()).Less(a.spec(), b.spec())
}

func (p Platform) spec() v1.Platform {
	return v1.Platform{OS: p.OS, Architecture: p.Architecture, Variant: p.Variant}
}

func (p Platform) String() string {
	if p.Variant == "" || p.Architecture != "arm" && p.Variant == baseVariants[p.Architecture] {
		return p.OS + "/" + p.Architecture
	}
	return p.OS + "/" + p.Architecture + "/" + p.Variant
}
