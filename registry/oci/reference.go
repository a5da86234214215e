// Package oci holds the vocabulary that the rest of Larder shares: references,
// digests, platforms, manifests and kinds of failure.
package oci

import (
	// go-digest finds its hash functions in the crypto registry.
	_ "crypto/sha256"
	_ "crypto/sha512"
	"errors"
	"regexp"
	"strings"
	"unicode"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// DockerHub is the host of an image whose name has none.
const DockerHub = "docker.io"

// ProbeHost is a registry that cannot exist. The mirror answers for it with 418, so
// a node that gets that answer has come through the mirror.
const ProbeHost = "larder-probe.invalid"

const maxNameLength = 255

var (
	hostPattern = regexp.MustCompile(`^` + reference.DomainRegexp.String() + `$`)
	tagPattern  = regexp.MustCompile(`^` + reference.TagRegexp.String() + `$`)
	namePattern = regexp.MustCompile(`^[a-z0-9]+(?:(?:[._/]|__|-+)[a-z0-9]+)*$`)
)

// Digest names content by its sha256 or sha512 hash.
type Digest = digest.Digest

// ErrBadDigest is wrapped by the errors of [ParseDigest].
var ErrBadDigest = errors.New("a digest is sha256: with 64, or sha512: with 128, lower-case hex digits")

// ParseDigest accepts a sha256 or sha512 digest in canonical form.
func ParseDigest(s string) (Digest, error) {
	algorithm, hex, _ := strings.Cut(s, ":")
	rightLength := algorithm == "sha256" && len(hex) == 64 || algorithm == "sha512" && len(hex) == 128
	if !rightLength || strings.Trim(hex, "0123456789abcdef") != "" {
		return "", Errorf(Invalid, "%w, not %.150q", ErrBadDigest, s)
	}
	return Digest(s), nil
}

// DigestOf returns the sha256 digest of content.
func DigestOf(content []byte) Digest { return digest.FromBytes(content) }

// FallbackTag is where a registry without the referrers API lists those of subject.
func FallbackTag(subject Digest) string {
	return string(subject.Algorithm()) + "-" + subject.Encoded()[:64]
}

// ValidTag reports whether s can be a tag.
func ValidTag(s string) bool { return tagPattern.MatchString(s) }

// ValidHost reports whether s is a host name or address with an optional port.
func ValidHost(s string) bool { return len(s) <= maxNameLength && hostPattern.MatchString(s) }

// CanonicalHost gives the one spelling of a registry's name.
func CanonicalHost(host string) string {
	host = strings.ToLower(host)
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		return DockerHub
	}
	return host
}

// PathPrefix spells host so that it can start a repository name, where a colon
// is not allowed: registry.example:5000 becomes registry.example_5000.
func PathPrefix(host string) string { return strings.ReplaceAll(host, ":", "_") }

// Repo is a repository of one upstream.
type Repo struct {
	Host string `json:"host"`
	Name string `json:"name"`
}

// NewRepo validates name and spells the repository as a runtime would.
func NewRepo(host, name string) (Repo, error) {
	host = CanonicalHost(host)
	if host == DockerHub && name != "" && !strings.Contains(name, "/") {
		name = "library/" + name
	}
	if len(name) > maxNameLength || !namePattern.MatchString(name) {
		return Repo{}, Errorf(Invalid, "%.300q is not a repository name", name)
	}
	return Repo{Host: host, Name: name}, nil
}

func (r Repo) String() string { return r.Host + "/" + r.Name }

// Reference names a manifest by tag, digest or both. With both, the digest decides.
type Reference struct {
	Repo   Repo   `json:"repo"`
	Tag    string `json:"tag,omitempty"`
	Digest Digest `json:"digest,omitempty"`
}

// ParseReference reads an image name as containerd does: Docker Hub, library/
// and :latest are filled in where they are left out.
func ParseReference(s string) (Reference, error) {
	ref, err := parseReference(s)
	if err != nil {
		return Reference{}, Errorf(Invalid, "%.300q is not an image reference: %w", s, err)
	}
	return ref, nil
}

func parseReference(s string) (ref Reference, err error) {
	if len(s) > 4*maxNameLength {
		return ref, errors.New("it is too long")
	}
	if strings.ContainsFunc(s, unicode.IsSpace) {
		return ref, errors.New("it has a space in it")
	}
	if strings.Contains(s, "://") {
		return ref, errors.New("it is a URL")
	}

	name, sum, pinned := strings.Cut(s, "@")
	if pinned {
		ref.Digest, err = ParseDigest(sum)
		if err != nil {
			return ref, err
		}
	}
	if i := strings.LastIndexByte(name, ':'); i > strings.LastIndexByte(name, '/') {
		name, ref.Tag = name[:i], name[i+1:]
		if !ValidTag(ref.Tag) {
			return ref, errors.New("a tag is 1 to 128 letters, digits, '_', '.' or '-', and does not start with '.' or '-'")
		}
	} else if !pinned {
		ref.Tag = "latest"
	}

	host := DockerHub
	if first, rest, ok := strings.Cut(name, "/"); ok && LooksLikeHost(first) {
		host, name = first, rest
		if !ValidHost(host) {
			return ref, errors.New("its registry is not a host name")
		}
	}
	if name != strings.ToLower(name) {
		return ref, errors.New("a repository name must be lower-case")
	}
	ref.Repo, err = NewRepo(host, name)
	return ref, err
}

// LooksLikeHost reports whether the first part of an image name is a registry.
func LooksLikeHost(part string) bool {
	return strings.ContainsAny(part, ".:") || strings.EqualFold(part, "localhost")
}

// Target is the part of a manifest's URL that selects it.
func (r Reference) Target() string {
	if r.Digest != "" {
		return string(r.Digest)
	}
	return r.Tag
}

func (r Reference) String() string {
	s := r.Repo.String()
	if r.Tag != "" {
		s += ":" + r.Tag
	}
	if r.Digest != "" {
		s += "@" + string(r.Digest)
	}
	return s
}
