package loadtest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// UpstreamName is the host in the names of generated images.
const UpstreamName = "loadtest.test"

// layerShares are a typical image's layers, in thousandths: a base, a runtime, the program and some small files.
var layerShares = []int64{300, 2, 480, 60, 150, 7, 1}

// Upstream is the built-in registry of generated images.
type Upstream struct {
	Listen    string
	Images    int
	ImageSize int64

	Latency                  time.Duration
	Bandwidth, ConnBandwidth int64
	// Every FailEvery-th request gets a 503, and every CutEvery-th blob response is cut.
	FailEvery, CutEvery int
}

func (u *Upstream) complete(scenario string) {
	switch scenario {
	case rollout:
		u.Images = cmp.Or(u.Images, 1)
	case churn:
		u.Images = cmp.Or(u.Images, 40)
	default:
		u.Images = cmp.Or(u.Images, 10)
	}
}

func (u Upstream) validate() error {
	switch {
	case u.Images < 1 || u.Images > 10_000:
		return errors.New("--image-count must be from 1 to 10000")
	case u.ImageSize < 16<<10 || u.ImageSize > 100<<30/int64(u.Images):
		return errors.New("--image-size must be at least 16KiB, and all images together at most 100GiB")
	case u.Latency < 0 || u.FailEvery < 0 || u.CutEvery < 0:
		return errors.New("the upstream's latency and fault counts cannot be negative")
	}
	return nil
}

// CacheSize is the --max-size for a throwaway mirror: a third of the images for
// churn, and otherwise room for all that the plan generates.
func (p *Plan) CacheSize() int64 {
	total := int64(p.Upstream.Images) * p.Upstream.ImageSize
	if p.Scenario == churn && len(p.Images) == 0 {
		return max(1<<20, total/3)
	}
	return max(20<<30, 2*total)
}

func (u Upstream) start() (*registrytest.Upstream, error) {
	// A new seed each time, so that a mirror that has seen an earlier run is cold again.
	up, err := registrytest.Start(registrytest.Options{
		Listen:        u.Listen,
		Seed:          uint64(rand.Uint32()),
		Latency:       u.Latency,
		Bandwidth:     u.Bandwidth,
		ConnBandwidth: u.ConnBandwidth,
	})
	if err != nil {
		return nil, fmt.Errorf("--upstream-listen: %w", err)
	}
	return up, nil
}

func (u Upstream) injectFaults(up *registrytest.Upstream) (lift func()) {
	lifts := []func(){}
	if u.FailEvery > 0 {
		lifts = append(lifts, up.Inject(registrytest.Fault{Status: 503, Every: u.FailEvery}))
	}
	if u.CutEvery > 0 {
		cut := registrytest.Fault{Match: registrytest.Match{Path: "/blobs/"}, CutAt: 4096, Every: u.CutEvery}
		lifts = append(lifts, up.Inject(cut))
	}
	return func() {
		for _, lift := range lifts {
			lift()
		}
	}
}

// generate makes a set of images that no mirror has seen.
func (u Upstream) generate(up *registrytest.Upstream, platform oci.Platform) (refs []oci.Reference) {
	tag := fmt.Sprintf("r%08x", rand.Uint32())
	for i := range u.Images {
		var sizes []int64
		for _, share := range layerShares {
			sizes = append(sizes, u.ImageSize*share/1000)
		}
		repo := fmt.Sprint("load/app", i)
		up.AddIndex(repo, tag, up.AddPlatformImage(repo, "", platform.String(), sizes...))
		refs = append(refs, oci.Reference{Repo: oci.Repo{Host: UpstreamName, Name: repo}, Tag: tag})
	}
	return refs
}
