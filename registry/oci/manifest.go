package oci

import (
	"encoding/json"
	"slices"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// MaxManifestSize is the limit that containerd and oras-go apply too.
const MaxManifestSize = 4 << 20

// Media types of the manifests that images are made of.
const (
	MediaTypeIndex          = v1.MediaTypeImageIndex
	MediaTypeManifest       = v1.MediaTypeImageManifest
	MediaTypeDockerList     = "application/vnd.docker.distribution.manifest.list.v2+json"
	MediaTypeDockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
	mediaTypeSchema1        = "application/vnd.docker.distribution.manifest.v1+"
)

// Descriptor points from a manifest to other content.
type Descriptor = v1.Descriptor

// Manifest is a manifest or index exactly as its upstream sent it.
type Manifest struct {
	MediaType string
	Digest    Digest
	Body      []byte
}

// Links is what a manifest points to.
type Links struct {
	Manifests []Descriptor `json:"manifests"`
	Config    *Descriptor  `json:"config"`
	Layers    []Descriptor `json:"layers"`
}

// Blobs lists the config, if there is one, and then the layers.
func (l Links) Blobs() []Descriptor {
	if l.Config == nil {
		return l.Layers
	}
	return append([]Descriptor{*l.Config}, l.Layers...)
}

// Links decodes the manifest. Every digest in the result is well-formed.
func (m Manifest) Links() (Links, error) {
	var links Links
	if err := json.Unmarshal(m.Body, &links); err != nil {
		return Links{}, Errorf(Unsupported, "manifest %s cannot be read: %w", m.Digest, err)
	}
	for _, d := range slices.Concat(links.Manifests, links.Blobs()) {
		if _, err := ParseDigest(string(d.Digest)); err != nil {
			return Links{}, Errorf(Unsupported, "manifest %s cannot be read: %w", m.Digest, err)
		}
	}
	return links, nil
}

// Schema1 reports whether the manifest has Docker's first format.
func (m Manifest) Schema1() bool { return strings.HasPrefix(m.MediaType, mediaTypeSchema1) }

// InferMediaType tells a manifest's type from its body, for upstreams that send
// none. It returns "" for something that is not a manifest.
func InferMediaType(body []byte) string {
	var m struct {
		Links
		MediaType     string `json:"mediaType"`
		SchemaVersion int    `json:"schemaVersion"`
	}
	err := json.Unmarshal(body, &m)
	switch {
	case err != nil:
		return ""
	case m.MediaType != "":
		return m.MediaType
	case m.SchemaVersion == 1:
		return mediaTypeSchema1 + "prettyjws"
	case m.Manifests != nil:
		return MediaTypeIndex
	case m.Config != nil:
		return MediaTypeManifest
	}
	return ""
}

type rawIndex struct {
	SchemaVersion int               `json:"schemaVersion"`
	MediaType     string            `json:"mediaType"`
	Manifests     []json.RawMessage `json:"manifests"`
}

// IndexEntries returns the descriptors of an index with all their fields.
func IndexEntries(body []byte) ([]json.RawMessage, error) {
	var index rawIndex
	err := json.Unmarshal(body, &index)
	return index.Manifests, err
}

// NewIndex makes an index of the given descriptors, as the referrers API answers with.
func NewIndex(entries []json.RawMessage) (Manifest, error) {
	index := rawIndex{SchemaVersion: 2, MediaType: MediaTypeIndex, Manifests: append([]json.RawMessage{}, entries...)}
	body, err := json.Marshal(index)
	return Manifest{MediaType: MediaTypeIndex, Digest: DigestOf(body), Body: body}, err
}
