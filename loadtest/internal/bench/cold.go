package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/registry/registrytest"
)

var (
	everything = registrytest.Match{}
	uplink     = registrytest.Options{Bandwidth: 32 * mib, Latency: 20 * time.Millisecond}
	// rolloutLayers add up to 64 MiB, and largeLayers to 229 MiB.
	rolloutLayers = []int64{20 * mib, 32 * mib, 8 * mib, 4 * mib}
	largeLayers   = []int64{30 * mib, mib, 160 * mib, 20 * mib, 10 * mib, 5 * mib, 2 * mib, mib}
)

// coldPull is one measurement of a pull through an empty cache.
type coldPull struct {
	took, firstByte time.Duration
	// What the upstream was asked, and the bytes that it sent over the layers' own.
	requests int
	traffic  float64
}

// coldWork is the timed part of a cold pull.
type coldWork func(*child.Server, registrytest.Image) (coldPull, error)

// cold measures work on an image that comes over the given link. Afterwards it verifies what Larder has stored.
func (b bench) cold(link registrytest.Options, layers []int64, work coldWork, kinds ...kind) (results[coldPull], error) {
	up, err := registrytest.Start(link)
	if err != nil {
		return nil, err
	}
	defer up.Stop()
	image := up.AddImage("app", "v1", layers...)
	var size int64
	for _, layer := range layers {
		size += layer
	}

	return inRounds(b, kinds, func(k kind) (coldPull, error) {
		server, err := b.start(k, setup{upstream: up})
		if err != nil {
			return coldPull{}, err
		}
		defer server.Stop()

		up.ResetCounts()
		pull, err := work(server, image)
		pull.requests = up.Count(everything)
		pull.traffic = float64(up.BytesSent(everything)) / float64(size)
		if err == nil && k == larder {
			err = b.pull(server, 1, true)[0].Err
		}
		return pull, err
	})
}

// pullOn is the work of so many nodes that pull the image at once.
func (b bench) pullOn(nodes int) coldWork {
	return func(server *child.Server, _ registrytest.Image) (_ coldPull, err error) {
		start := time.Now()
		outcomes := b.pull(server, nodes, false)
		took := time.Since(start)
		for _, outcome := range outcomes {
			err = cmp.Or(err, outcome.Err)
		}
		return coldPull{took: took, firstByte: outcomes[0].FirstByte.Sub(start)}, err
	}
}

// getLayer times only the layer. With the manifests, Larder would gain by making one request for them, not two.
func (b bench) getLayer(server *child.Server, image registrytest.Image) (coldPull, error) {
	if err := get(b.ctx, server, manifestPath("v1")); err != nil {
		return coldPull{}, err
	}
	start := time.Now()
	err := get(b.ctx, server, blobPath(image.Layers[0]))
	return coldPull{took: time.Since(start)}, err
}

var (
	pullTime = figure[coldPull]{name: "time", format: "%.2f s",
		of: func(own, _ coldPull) float64 { return own.took.Seconds() }}
	upstreamRequests = figure[coldPull]{name: "upstream requests", format: "%.0f",
		of: func(own, _ coldPull) float64 { return float64(own.requests) }}
	upstreamTraffic = figure[coldPull]{name: "copies downloaded", format: "%.3fx",
		of: func(own, _ coldPull) float64 { return own.traffic }}
)

// besideDirect measures work through each mirror and without one.
func (b bench) besideDirect(title string, link registrytest.Options, layers []int64, work coldWork, target float64) error {
	pulls, err := b.cold(link, layers, work, direct, larder, distribution)
	if err != nil {
		return err
	}
	ratio := figure[coldPull]{name: "relative to a direct pull", format: "%.3fx", atMost: target,
		of: func(own, direct coldPull) float64 { return own.took.Seconds() / direct.took.Seconds() }}
	return report(title, pulls, direct, pullTime, ratio, upstreamRequests, upstreamTraffic)
}

func (b bench) largeImage() error {
	link := registrytest.Options{ConnBandwidth: 20 * mib, Latency: 40 * time.Millisecond}
	title := "One node pulls a cold 229 MiB image; 20 MiB/s for each connection, 40 ms"
	return b.besideDirect(title, link, largeLayers, b.pullOn(1), 0.14)
}

func (b bench) smallLayers() error {
	link := registrytest.Options{Latency: 150 * time.Millisecond}
	title := "One node pulls 40 cold layers of 256 KiB; 150 ms for each request"
	return b.besideDirect(title, link, slices.Repeat([]int64{256 * kib}, 40), b.pullOn(1), 0.35)
}

func (b bench) slowAnswers() error {
	link := registrytest.Options{Bandwidth: 64 * mib, Latency: time.Second}
	title := "One cold 64 MiB layer; 1 s before each answer, then 64 MiB/s in all"
	return b.besideDirect(title, link, []int64{64 * mib}, b.getLayer, 1.1)
}

func (b bench) rollout() error {
	pulls, err := b.cold(uplink, rolloutLayers, b.pullOn(32), larder, distribution)
	if err != nil {
		return err
	}
	const linkSeconds = 2
	ratio := figure[coldPull]{name: "relative to the 2 s that the link needs", format: "%.3fx", atMost: 1.03,
		of: func(own, _ coldPull) float64 { return own.took.Seconds() / linkSeconds }}
	traffic := upstreamTraffic
	traffic.atMost = 1.005
	title := "32 nodes pull one cold 64 MiB image; 32 MiB/s in all, 20 ms"
	return report(title, pulls, larder, pullTime, ratio, upstreamRequests, traffic)
}

func (b bench) firstByte() error {
	pulls, err := b.cold(uplink, rolloutLayers, b.pullOn(1), direct, larder, distribution)
	if err != nil {
		return err
	}
	return report("The same link, one node: the wait for a layer's first byte", pulls, direct,
		figure[coldPull]{name: "wait", format: "%.0f ms",
			of: func(own, _ coldPull) float64 { return 1000 * own.firstByte.Seconds() }},
		figure[coldPull]{name: "relative to a direct pull", format: "%.2fx", atMost: 1.25,
			of: func(own, direct coldPull) float64 { return own.firstByte.Seconds() / direct.firstByte.Seconds() }})
}
