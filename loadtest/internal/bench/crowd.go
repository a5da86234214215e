package main

import (
	"fmt"
	"time"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/loadtest/internal/node"
	"github.com/larder/larder/registry/registrytest"
)

// crowdPull is one measurement of many nodes that pull a cached image at once.
type crowdPull struct {
	took             time.Duration
	peakMemory       int64
	upstreamRequests int
	failed           int
}

func (b bench) crowd() error {
	up, err := registrytest.Start(registrytest.Options{})
	if err != nil {
		return err
	}
	defer up.Stop()
	image := up.AddImage("app", "v1", 4*mib, 3*mib, mib)
	paths := []string{manifestPath("v1"), blobPath(image.Config)}
	for _, layer := range image.Layers {
		paths = append(paths, blobPath(layer))
	}

	pulls, err := inRounds(b, []kind{larder, distribution}, func(k kind) (crowdPull, error) {
		server, err := b.startCached(k, setup{upstream: up}, paths...)
		if err != nil {
			return crowdPull{}, err
		}
		defer server.Stop()
		up.ResetCounts()
		pull, err := b.pullInACrowd(server, 1000)
		pull.upstreamRequests = up.Count(everything)
		if k == larder && pull.failed > 0 { // A median must not hide it.
			err = fmt.Errorf("%d pulls failed", pull.failed)
		}
		return pull, err
	})
	if err != nil {
		return err
	}
	return report("1,000 nodes pull one cached 8 MiB image of 3 layers at once", pulls, larder,
		figure[crowdPull]{name: "peak anonymous memory", format: "%.0f MiB", atMost: 100,
			of: func(own, _ crowdPull) float64 { return float64(own.peakMemory) / mib }},
		figure[crowdPull]{name: "upstream requests", format: "%.0f", atMost: 2,
			of: func(own, _ crowdPull) float64 { return float64(own.upstreamRequests) }},
		figure[crowdPull]{name: "failed pulls", format: "%.0f",
			of: func(own, _ crowdPull) float64 { return float64(own.failed) }},
		figure[crowdPull]{name: "time", format: "%.1f s",
			of: func(own, _ crowdPull) float64 { return own.took.Seconds() }})
}

func (b bench) pullInACrowd(server *child.Server, nodes int) (pull crowdPull, err error) {
	start := time.Now()
	done := make(chan []node.Outcome, 1)
	go func() { done <- b.pull(server, nodes, false) }()
	for len(done) == 0 && err == nil {
		var memory int64
		memory, err = child.AnonymousMemory(server.PID)
		pull.peakMemory = max(pull.peakMemory, memory)
		time.Sleep(5 * time.Millisecond)
	}

	for _, outcome := range <-done {
		if outcome.Err != nil {
			pull.failed++
		}
	}
	pull.took = time.Since(start)
	return pull, err
}
