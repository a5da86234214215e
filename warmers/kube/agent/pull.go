package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/probe"
	"github.com/larder/larder/warmers/kube/internal/spegel"
)

const pullTimeout = time.Hour

// order is one image to bring onto the node.
type order struct {
	job   k8s.Job
	image k8s.JobImage
	turn  k8s.Turn
	// wasThere is set after a pull has succeeded. Any version will then do, since the tag may have moved on.
	wasThere bool
}

// pull does nothing if the node has the image.
func (a *Agent) pull(ctx context.Context, o order) (downloaded bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	spec := &cri.ImageSpec{Image: o.image.Reference}
	present, err := a.imageOnNode(ctx, spec)
	if err != nil || present != nil && (o.wasThere || hasDigest(present, o.image.Digest)) {
		return false, err
	}

	ref, _ := oci.ParseReference(o.image.Reference) // The runtime refuses a malformed one.
	if o.image.Private {
		return true, a.pullPrivate(ctx, o.job, ref.Repo, spec)
	}
	closeRelay := a.openRelay(ctx, ref.Repo, o.turn)
	defer closeRelay()
	if _, err := a.runtime.PullImage(ctx, &cri.PullImageRequest{Image: spec}); err != nil {
		return false, err
	}
	return true, a.checkVersion(ctx, ref, o.image)
}

// imageOnNode is nil if the node lacks it.
func (a *Agent) imageOnNode(ctx context.Context, spec *cri.ImageSpec) (*cri.Image, error) {
	found, err := a.runtime.ImageStatus(ctx, &cri.ImageStatusRequest{Image: spec})
	return found.GetImage(), err
}

func hasDigest(image *cri.Image, digest string) bool {
	return slices.ContainsFunc(image.GetRepoDigests(), func(name string) bool { return strings.HasSuffix(name, "@"+digest) })
}

// checkVersion fails if the node has resolved a tag somewhere that is behind the mirror, as Spegel can be.
// A version other than the job's will do if the tag has moved there since.
func (a *Agent) checkVersion(ctx context.Context, ref oci.Reference, image k8s.JobImage) error {
	pulled, err := a.imageOnNode(ctx, &cri.ImageSpec{Image: image.Reference})
	if err != nil || hasDigest(pulled, image.Digest) {
		return err
	}
	if current := a.digestAtMirror(ctx, ref); current != "" && !hasDigest(pulled, current) {
		return fmt.Errorf("the node got another version than the mirror's %s: something else resolves its tags", current)
	}
	return nil
}

// digestAtMirror is empty if the mirror does not say.
func (a *Agent) digestAtMirror(ctx context.Context, ref oci.Reference) string {
	e := a.entries.Load()
	if e == nil || ref.Digest != "" {
		return ""
	}
	answer, err := probe.Send(ctx, http.MethodHead, probe.ManifestURL(e.mirror, ref.Repo, ref.Tag), nil)
	if err != nil {
		return ""
	}
	return answer.Header.Get("Docker-Content-Digest")
}

func (a *Agent) pullPrivate(ctx context.Context, job k8s.Job, repo oci.Repo, spec *cri.ImageSpec) error {
	if err := a.checkSpegelFilters(ctx, repo); err != nil {
		return err
	}
	keyring, err := a.client.Keyring(ctx, job.Namespace, job.PullSecrets)
	err = cmp.Or(err, errors.New("no pull secret of the list is for this image"))
	for _, login := range keyring(repo) {
		auth := &cri.AuthConfig{Username: login.Username, Password: login.Password}
		_, err = a.runtime.PullImage(ctx, &cri.PullImageRequest{Image: spec, Auth: auth})
		if err == nil {
			break
		}
	}
	return err
}

// checkSpegelFilters refuses a private repository that the node's Spegel would hand to anyone.
func (a *Agent) checkSpegelFilters(ctx context.Context, repo oci.Repo) error {
	if a.Hosts.Spegel.Address == "" {
		return nil
	}
	filtered, err := spegel.FiltersOut(ctx, a.spegel(), repo)
	if err != nil {
		return fmt.Errorf("it is private, and whether Spegel would share it is not known: %w", err)
	}
	if !filtered {
		const message = "it is private, and Spegel would share it: add '%s' to spegel.registryFilters in Spegel's chart"
		return fmt.Errorf(message, spegel.Filter(repo))
	}
	return nil
}
