package oci

import (
	"strings"
	"testing"

	"github.com/distribution/reference"
)

var sum = "sha256:" + strings.Repeat("ab", 32)

func TestReferencesAreSpelledAsTheRuntimeWould(t *testing.T) {
	for in, want := range map[string]string{
		"nginx":                        "docker.io/library/nginx:latest",
		"docker:19.03":                 "docker.io/library/docker:19.03",
		"team/app:V1":                  "docker.io/team/app:V1",
		"index.docker.io/nginx":        "docker.io/library/nginx:latest",
		"Quay.IO/a/b/c":                "quay.io/a/b/c:latest",
		"localhost/app":                "localhost/app:latest",
		"reg.example:5000/app":         "reg.example:5000/app:latest",
		"[::1]:5000/app:1":             "[::1]:5000/app:1",
		"nginx@" + sum:                 "docker.io/library/nginx@" + sum,
		"quay.io/a__b/c--d:1.2@" + sum: "quay.io/a__b/c--d:1.2@" + sum,
	} {
		if got, err := ParseReference(in); err != nil || got.String() != want {
			t.Errorf("ParseReference(%q) = %v, %v; want %s", in, got, err, want)
		}
	}
}

func TestMalformedReferencesNameTheirFault(t *testing.T) {
	for in, want := range map[string]string{
		"":                                 "not a repository name",
		"quay.io/Team/app":                 "lower-case",
		"app:":                             "a tag is",
		"app:-1":                           "a tag is",
		"app@sha256:abc":                   "hex digits",
		"app@" + sum[:20] + "G" + sum[21:]: "hex digits",
		"https://quay.io/app":              "URL",
		"quay.io//app":                     "not a repository name",
		"quay.io/../app":                   "not a repository name",
		"-bad.io/app":                      "not a host name",
		strings.Repeat("a", 2000):          "too long",
	} {
		_, err := ParseReference(in)
		if KindOf(err) != Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseReference(%.40q) = %v, want an error about %q", in, err, want)
		}
	}
}

// Whatever is accepted must be a fixed point, and acceptable to containerd's own parser.
func FuzzParseReference(f *testing.F) {
	seeds := []string{"nginx", "Quay.io/a/b:1", "a:5000/b@" + sum, "a:b:c", "[::1]/a", "a/@", "localhost:5000"}
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		ref, err := ParseReference(s)
		if err != nil {
			return
		}
		if again, err := ParseReference(ref.String()); err != nil || again != ref {
			t.Fatalf("%q reads as %v, which reads as %v, %v", s, ref, again, err)
		}
		if theirs, err := reference.ParseNormalizedNamed(ref.String()); err != nil || theirs.String() != ref.String() {
			t.Fatalf("%q reads as %v, which containerd reads as %v, %v", s, ref, theirs, err)
		}
	})
}
