package registrytest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
)

type repository struct {
	blobs     map[oci.Digest]Blob
	manifests map[oci.Digest]oci.Manifest
	tags      map[string]oci.Digest
	referrers map[oci.Digest][]oci.Descriptor
	private   bool
}

// repo returns a repository, making it if need be. The caller holds u.mu.
func (u *Upstream) repo(name string) *repository {
	if u.repos[name] == nil {
		u.repos[name] = &repository{
			blobs:     map[oci.Digest]Blob{},
			manifests: map[oci.Digest]oci.Manifest{},
			tags:      map[string]oci.Digest{},
			referrers: map[oci.Digest][]oci.Descriptor{},
		}
	}
	return u.repos[name]
}

// Blob is content that an upstream can serve.
type Blob struct {
	Digest  oci.Digest
	Size    int64
	Content io.ReaderAt
}

// BlobOf makes a blob of the given bytes.
func BlobOf(content []byte) Blob {
	return Blob{Digest: oci.DigestOf(content), Size: int64(len(content)), Content: bytes.NewReader(content)}
}

// GenerateBlob makes a blob that takes no memory, whatever its size. The same
// seed and size always give the same bytes.
func GenerateBlob(seed uint64, size int64) Blob {
	b := Blob{Size: size, Content: generated(seed)}
	if known, ok := generatedDigests.Get(b); ok {
		b.Digest = known
		return b
	}

	sum, _ := digest.FromReader(b.Reader()) // Generated content cannot fail to read.
	generatedDigests.Add(b, sum)
	b.Digest = sum
	return b
}

// generatedDigests spares each upstream in a process hashing the same content again. Its keys have no digest.
var generatedDigests = bounded.NewLRU[Blob, oci.Digest](4096)

// Reader reads the blob from its start.
func (b Blob) Reader() *io.SectionReader { return io.NewSectionReader(b.Content, 0, b.Size) }

// Bytes returns the whole blob.
func (b Blob) Bytes() []byte {
	content := make([]byte, b.Size)
	_, _ = b.Content.ReadAt(content, 0)
	return content
}

func (b Blob) descriptor(mediaType string) oci.Descriptor {
	return oci.Descriptor{MediaType: mediaType, Digest: b.Digest, Size: b.Size}
}

// noise has a prime length, so that bytes put at a wrong offset are wrong bytes.
var noise = sync.OnceValue(func() []byte {
	block := make([]byte, 1048573)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	return block
})

// generated is its seed, followed by endless noise.
type generated uint64

func (g generated) ReadAt(p []byte, off int64) (int, error) {
	block := noise()
	for n := 0; n < len(p); {
		n += copy(p[n:], block[(uint64(g)*7919+uint64(off)+uint64(n))%uint64(len(block)):])
	}
	if off < 8 {
		copy(p, binary.LittleEndian.AppendUint64(nil, uint64(g))[off:])
	}
	return len(p), nil
}

// AddBlob generates a new blob in repo.
func (u *Upstream) AddBlob(repo string, size int64) Blob {
	u.mu.Lock()
	u.seeds++
	seed := u.options.Seed<<32 + u.seeds
	u.mu.Unlock()
	return u.PutBlob(repo, GenerateBlob(seed, size))
}

// PutBlob puts a blob in repo, and returns it.
func (u *Upstream) PutBlob(repo string, b Blob) Blob {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.repo(repo).blobs[b.Digest] = b
	return b
}

// PutManifest puts a manifest in repo, under tag unless that is empty, and
// returns it. An empty digest is filled in. A manifest with a subject becomes a referrer.
func (u *Upstream) PutManifest(repo, tag string, m oci.Manifest) oci.Manifest {
	if m.Digest == "" {
		m.Digest = oci.DigestOf(m.Body)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	r := u.repo(repo)
	_, known := r.manifests[m.Digest]
	r.manifests[m.Digest] = m
	if tag != "" {
		r.tags[tag] = m.Digest
	}
	var artifact v1.Manifest
	if !known && json.Unmarshal(m.Body, &artifact) == nil && artifact.Subject != nil {
		entry := descriptorOf(m)
		entry.ArtifactType = artifact.ArtifactType
		r.referrers[artifact.Subject.Digest] = append(r.referrers[artifact.Subject.Digest], entry)
	}
	return m
}

// Delete removes a tag, or a manifest or blob by its digest.
func (u *Upstream) Delete(repo, tagOrDigest string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	r := u.repo(repo)
	delete(r.tags, tagOrDigest)
	delete(r.manifests, oci.Digest(tagOrDigest))
	delete(r.blobs, oci.Digest(tagOrDigest))
}

// Image is a manifest for one platform, or an artifact.
type Image struct {
	oci.Manifest
	Config Blob
	Layers []Blob

	platform *v1.Platform
}

// AddImage generates a linux/amd64 image with layers of the given sizes.
func (u *Upstream) AddImage(repo, tag string, layerSizes ...int64) Image {
	return u.AddPlatformImage(repo, tag, "linux/amd64", layerSizes...)
}

// AddPlatformImage generates an image for a platform such as linux/arm/v7.
func (u *Upstream) AddPlatformImage(repo, tag, platform string, layerSizes ...int64) Image {
	var layers []Blob
	for _, size := range layerSizes {
		layers = append(layers, u.AddBlob(repo, size))
	}
	return u.PutImage(repo, tag, platform, layers...)
}

// PutImage puts an image of the given layers in repo.
func (u *Upstream) PutImage(repo, tag, platform string, layers ...Blob) Image {
	parts := append(strings.Split(platform, "/"), "", "")
	image := Image{Layers: layers, platform: &v1.Platform{OS: parts[0], Architecture: parts[1], Variant: parts[2]}}
	config := v1.Image{Platform: *image.platform, RootFS: v1.RootFS{Type: "layers"}}
	manifest := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeManifest}
	for _, layer := range layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Digest)
		manifest.Layers = append(manifest.Layers, u.PutBlob(repo, layer).descriptor(v1.MediaTypeImageLayer))
	}
	image.Config = u.PutBlob(repo, BlobOf(encode(config)))
	manifest.Config = image.Config.descriptor(v1.MediaTypeImageConfig)
	image.Manifest = u.PutManifest(repo, tag, oci.Manifest{MediaType: oci.MediaTypeManifest, Body: encode(manifest)})
	return image
}

// AddIndex puts an index of images in repo.
func (u *Upstream) AddIndex(repo, tag string, images ...Image) oci.Manifest {
	index := v1.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeIndex}
	for _, image := range images {
		entry := descriptorOf(image.Manifest)
		entry.Platform = image.platform
		index.Manifests = append(index.Manifests, entry)
	}
	return u.PutManifest(repo, tag, oci.Manifest{MediaType: oci.MediaTypeIndex, Body: encode(index)})
}

// AddArtifact generates something that is not an image, such as a chart or,
// with a subject, a signature.
func (u *Upstream) AddArtifact(repo, tag, artifactType string, subject *oci.Manifest) Image {
	image := Image{Config: u.PutBlob(repo, BlobOf([]byte("{}"))), Layers: []Blob{u.AddBlob(repo, 500)}}
	manifest := v1.Manifest{
		Versioned:    specs.Versioned{SchemaVersion: 2},
		MediaType:    oci.MediaTypeManifest,
		ArtifactType: artifactType,
		Config:       image.Config.descriptor(v1.MediaTypeEmptyJSON),
		Layers:       []oci.Descriptor{image.Layers[0].descriptor(artifactType)},
	}
	if subject != nil {
		manifest.Subject = new(descriptorOf(*subject))
	}
	image.Manifest = u.PutManifest(repo, tag, oci.Manifest{MediaType: oci.MediaTypeManifest, Body: encode(manifest)})
	return image
}

func descriptorOf(m oci.Manifest) oci.Descriptor {
	return oci.Descriptor{MediaType: m.MediaType, Digest: m.Digest, Size: int64(len(m.Body))}
}

// encode indents, so that a mirror that writes JSON anew changes the digest.
func encode[T any](value T) []byte {
	body, err := json.MarshalIndent(value, "", "   ")
	if err != nil {
		panic(err) // Only this package's own types come here.
	}
	return body
}
