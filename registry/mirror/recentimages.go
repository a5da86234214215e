package mirror

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/internal/bounded"
	"github.com/larder/larder/registry/oci"
)

const (
	// A pull may be of any image whose manifest a client has read within pullTime.
	pullTime = 10 * time.Minute
	// A request for a layer is looked into at most once in lookEvery, unless another image has named it since.
	lookEvery = 10 * time.Second

	maxImages         = 4096
	maxLayers         = 16 << 10
	maxLayersOfImage  = 256
	maxImagesOfALayer = 16
)

// nydusBootstrap marks the layer that lists an image's files. Nydus reads it whole even in a lazy pull.
const nydusBootstrap = "containerd.io/snapshot/nydus-bootstrap"

// image is a manifest that a client has read.
type image struct {
	digest oci.Digest
	// blobs has the config, if there is one, and the layers. It leaves out those that clients get from other URLs.
	blobs []link
	// layers has those that show a pull of the image when they are asked for.
	layers []link
	readAt atomic.Int64 // Unix nanoseconds
}

// layerUse is the images that a layer belongs to, the latest last.
type layerUse struct {
	images   []*image
	lookedAt time.Time
}

// recentImages tells from a request for a layer which image is being pulled. The request itself does not say.
type recentImages struct {
	byManifest *lru.Cache[contentKey, *image]

	mu      sync.Mutex
	byLayer *lru.Cache[contentKey, *layerUse]
}

func newRecentImages() *recentImages {
	return &recentImages{
		byManifest: bounded.NewLRU[contentKey, *image](maxImages),
		byLayer:    bounded.NewLRU[contentKey, *layerUse](maxLayers),
	}
}

func newImage(r Repo, m oci.Manifest) *image {
	i := &image{digest: m.Digest}
	links, _ := m.Links() // An opaque manifest has none.
	if len(links.Layers) > maxLayersOfImage {
		r.mirror.log.Info("an image has too many layers to be prefetched",
			"repo", r.name, "digest", m.Digest, "layers", len(links.Layers), "most", maxLayersOfImage)
		return i
	}
	if config := links.Config; config != nil && config.Size >= 0 {
		i.blobs = []link{{digest: config.Digest, size: config.Size}}
	}
	for _, layer := range links.Layers {
		if len(layer.URLs) > 0 || layer.Size < 0 {
			continue
		}
		blob := link{digest: layer.Digest, size: layer.Size}
		i.blobs = append(i.blobs, blob)
		if _, isIndex := layer.Annotations[nydusBootstrap]; !isIndex {
			i.layers = append(i.layers, blob)
		}
	}
	return i
}

// noteRead records that a client has read a manifest of the repository.
func (ri *recentImages) noteRead(r Repo, m oci.Manifest) {
	i, known := ri.byManifest.Get(r.key(m.Digest))
	if !known {
		i = newImage(r, m)
		ri.byManifest.Add(r.key(m.Digest), i)
	}
	now := time.Now().UnixNano()
	last := i.readAt.Load()
	if now-last < int64(touchEvery) {
		return
	}

	ri.mu.Lock()
	defer ri.mu.Unlock()
	i.readAt.Store(now)
	for _, layer := range i.layers {
		use, known := ri.byLayer.Get(r.key(layer.digest))
		if !known {
			use = &layerUse{}
			ri.byLayer.Add(r.key(layer.digest), use)
		}
		others := slices.DeleteFunc(use.images, func(other *image) bool { return other.digest == i.digest })
		use.images = bounded.Append(others, i, maxImagesOfALayer)
		use.lookedAt = time.Time{}
	}
}

// candidates lists the images that a client may be pulling if it asks for the layer.
// It returns none if it has been asked the same a moment ago.
func (ri *recentImages) candidates(layer contentKey) []*image {
	ri.mu.Lock()
	defer ri.mu.Unlock()
	use, known := ri.byLayer.Get(layer)
	if !known || time.Since(use.lookedAt) < lookEvery {
		return nil
	}
	use.lookedAt = time.Now()
	use.images = slices.DeleteFunc(use.images, func(i *image) bool {
		return time.Since(time.Unix(0, i.readAt.Load())) > pullTime
	})
	return slices.Clone(use.images)
}

// commonBlobs lists the blobs that all the images have, each once. Whichever is being pulled, they are part of it.
func commonBlobs(images []*image) (common []link) {
	for _, blob := range images[0].blobs {
		same := func(other link) bool { return other.digest == blob.digest }
		lacksIt := func(i *image) bool { return !slices.ContainsFunc(i.blobs, same) }
		if !slices.ContainsFunc(images[1:], lacksIt) && !slices.ContainsFunc(common, same) {
			common = append(common, blob)
		}
	}
	return common
}
