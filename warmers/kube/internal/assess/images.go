package assess

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/larder/larder/internal/coverage"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/preflight"
)

// Image is what the mirror knows of an image, as one workload pulls it.
type Image struct {
	Reference string
	// RegistryOnNode is the name under which the runtime looks for a mirror.
	RegistryOnNode string
	// Invalid says why the reference is malformed.
	Invalid string
	// Unused is set if no pod needs it, short of a rollback.
	Unused bool
	// NamesMirror is set if the workload pulls it by the mirror's own name.
	NamesMirror bool
	// Refusal names the allow or deny rule that keeps it out of the mirror, if one does.
	Refusal string
	// Mirrored is set if its registry is an upstream, and Selected if discovery takes its workload in.
	Mirrored, Selected bool
	// Status is zero unless a list has the image. ListErr may then say why.
	Status  warmers.ImageStatus
	ListErr error
	// Lacks has the platforms of nodes for which the image, though warm, has nothing.
	Lacks []oci.Platform
	// SecretErr is the failure of one of the workload's pull secrets.
	SecretErr *k8s.SecretError
	// UnreadableAccount says why the service account's pull secrets are not known.
	UnreadableAccount string
}

func (i Image) registry() string {
	host, _, _ := strings.Cut(i.Reference, "/")
	return host
}

// rechecking reports whether the image was complete before an attempt that has yet to end.
func (i Image) rechecking() bool {
	return i.Status.State == warmers.Warming && i.Status.HeldDigest != ""
}

const mendPlatform = "build the image for that platform, or keep the workload off those nodes with a node selector"

// risk says why the mirror could not serve the image with its upstream off. It has no cause if it could.
func (i Image) risk(namespace string) coverage.Risk {
	because := func(cause coverage.Cause, detail, fix string) coverage.Risk {
		return coverage.Risk{Cause: cause, Image: i.Reference, Detail: detail, Fix: fix}
	}
	s := i.Status
	// Some registries hide a private image behind 404.
	mayBePrivate := s.Verdict == preflight.Denied || s.Verdict == preflight.ManifestUnknown
	allowSecrets := fmt.Sprintf("add %s to secretNamespaces", namespace)
	switch {
	case i.Invalid != "":
		return because(coverage.InvalidReference, i.Invalid, "correct the reference")
	case i.SecretErr != nil && i.SecretErr.Malformed():
		return because(coverage.SecretNotReadable, i.SecretErr.Error(),
			"correct the secret: the kubelet fails every pull with it")
	case i.Refusal != "":
		return because(coverage.RefusedByRule, i.Refusal, "use another image, or change the rule in config.upstreams")
	case !i.Mirrored:
		return because(coverage.RegistryNotMirrored, i.registry()+" is not an upstream",
			"add "+i.registry()+" to config.upstream")
	case s.State == warmers.Warm, i.rechecking():
		return coverage.Risk{}
	case !i.Selected:
		return because(coverage.NotDiscovered, "discovery's selectors leave the workload out, and the image is on no list",
			"widen discovery.namespaceSelector and discovery.selector, or add the image to a WarmList")
	case i.ListErr != nil:
		return because(coverage.OverBudget, i.ListErr.Error(),
			"add the image to a WarmList, or narrow discovery's selectors")
	case s.State != warmers.Failed:
		return because(coverage.NotCachedYet, "it is being fetched", "wait")
	case mayBePrivate && i.SecretErr != nil && i.SecretErr.Forbidden():
		return because(coverage.SecretNotReadable, i.SecretErr.Error(), allowSecrets)
	case mayBePrivate && i.SecretErr != nil:
		return because(coverage.SecretNotReadable, i.SecretErr.Error(),
			"create it with kubectl create secret docker-registry")
	case s.Verdict == preflight.Denied && i.UnreadableAccount != "":
		return because(coverage.SecretNotReadable, "it needs a login, and "+i.UnreadableAccount, allowSecrets)
	case s.Verdict == preflight.Denied:
		return because(coverage.Denied, s.Detail,
			"give the workload a pull secret that the registry accepts, or the mirror a login in dockerConfigSecret")
	case s.Verdict == preflight.NoSpace:
		return because(coverage.OverBudget, s.Detail,
			"raise discovery.budget or the size of the cache, or add the image to a WarmList")
	case s.Verdict == preflight.PlatformMissing:
		return because(coverage.PlatformMissing, s.Detail, mendPlatform)
	case s.Verdict == preflight.SignatureInvalid:
		return because(coverage.SignatureInvalid, s.Detail, "sign the image, or change the rule in config.signatures")
	case s.Verdict.Broken():
		return because(coverage.GoneUpstream, string(s.Verdict)+": "+s.Detail,
			"push the image again, correct the reference, or load a copy with larder cache import")
	case strings.Contains(s.Detail, "it is private, and without "):
		return because(coverage.PrivateNotCached, "it is private, so the mirror does not cache it",
			"set clientCredentials, with tls or allowPlaintextCredentials")
	}
	detail := cmp.Or(s.Detail, string(s.Verdict))
	if i.SecretErr != nil {
		detail += "; also, " + i.SecretErr.Error()
	}
	return because(coverage.NotCachedYet, detail,
		"wait until the registry answers: Larder keeps trying")
}
