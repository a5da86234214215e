package lists

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/internal/patterns"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
)

const (
	// MaxImages is the limit for one list.
	MaxImages = 20_000
	// MaxPatterns is the limit for one list. Together they can match as many images again.
	MaxPatterns = MaxImages / patterns.MaxTags
	// DefaultRefresh applies to a list that states no refresh.
	DefaultRefresh = "15m"

	minRefresh        = time.Second
	maxMalformedNamed = 10
	maxNodeLabels     = 100
)

// Spec is what a list declares.
type Spec struct {
	Images []imagelist.Image `json:"images"`
	// Patterns add the tags that they match upstream.
	Patterns []imagelist.Pattern `json:"patterns,omitempty"`
	// Platforms are the server's if there are none.
	Platforms []string `json:"platforms,omitempty"`
	// Refresh is the time between checks of an image, such as "15m".
	Refresh string `json:"refresh,omitempty"`
	// Credentials name logins in the server's configuration.
	Credentials []string `json:"credentials,omitempty"`
	// PullSecrets name Secrets in the list's namespace.
	PullSecrets []string `json:"pullSecrets,omitempty"`
	// Discovered marks a list that nobody declared. Its pins have a budget, can be evicted, and expire.
	Discovered bool `json:"discovered,omitempty"`
	// Referrers also warms each image's signatures and attestations.
	Referrers bool `json:"referrers,omitempty"`
	// PrePull puts the images onto the nodes that NodeSelector takes in. Only the API's lists have it here.
	PrePull      bool                `json:"prePull,omitempty"`
	NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
	Warnings     []imagelist.Warning `json:"warnings,omitempty"`
}

// Validate checks the limits and options, but not the references.
func (s Spec) Validate() error {
	if len(s.Images) > MaxImages {
		return oci.Errorf(oci.Invalid, "the list has %d images, and the limit is %d", len(s.Images), MaxImages)
	}
	if s.Refresh != "" {
		refresh, err := time.ParseDuration(s.Refresh)
		if err != nil || refresh < minRefresh {
			return oci.Errorf(oci.Invalid, "refresh must be a time such as 15m, and at least %s, not %.100q",
				minRefresh, s.Refresh)
		}
	}
	if err := cmp.Or(s.validatePatterns(), s.validateNodeSelector()); err != nil {
		return err
	}
	_, err := oci.ParsePlatforms(s.Platforms)
	return err
}

func (s Spec) validatePatterns() error {
	if len(s.Patterns) > MaxPatterns {
		return oci.Errorf(oci.Invalid, "the list has %d patterns, and the limit is %d", len(s.Patterns), MaxPatterns)
	}
	for _, pattern := range s.Patterns {
		if _, err := pattern.Compile(); err != nil {
			return oci.Errorf(oci.Invalid, "the pattern %.300s: %w", pattern, err)
		}
	}
	return nil
}

func (s Spec) validateNodeSelector() error {
	switch {
	case len(s.NodeSelector) > 0 && !s.PrePull:
		return oci.Errorf(oci.Invalid, "a node selector is only for pre-pulling, which the list does not ask for")
	case len(s.NodeSelector) > maxNodeLabels:
		return oci.Errorf(oci.Invalid, "the node selector has %d labels, and the limit is %d",
			len(s.NodeSelector), maxNodeLabels)
	}
	if _, err := labels.ValidatedSelectorFromSet(s.NodeSelector); err != nil {
		return oci.Errorf(oci.Invalid, "the node selector is not valid: %.500v", err)
	}
	return nil
}

// Malformed names the malformed references, if there are any.
func (s Spec) Malformed() error {
	var errs []error
	for _, image := range s.Images {
		if image.Invalid == "" {
			continue
		}
		if len(errs) == maxMalformedNamed {
			errs = append(errs, errors.New("and more"))
			break
		}
		where := ""
		if len(image.Sources) > 0 {
			where = image.Sources[0].String() + ": "
		}
		errs = append(errs, oci.Errorf(oci.Invalid, "%s%s", where, image.Invalid))
	}
	return errors.Join(errs...)
}

// SameSpec compares specs as they are stored, so that an empty slice equals a missing one.
func SameSpec(a, b Spec) bool {
	if len(a.Images) != len(b.Images) {
		return false
	}
	if len(a.Images) == 0 {
		b.Images = a.Images
	}
	first, _ := json.Marshal(a) // Strings always encode.
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}
