package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/loadtest/internal/node"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

const mib = 1 << 20

var (
	everything = registrytest.Match{}
	uplink     = registrytest.Options{Bandwidth: 32 * mib, Latency: 20 * time.Millisecond}
	// rolloutLayers add up to 64 MiB, and largeLayers to 229 MiB.
	rolloutLayers = []int64{20 * mib, 32 * mib, 8 * mib, 4 * mib}
	largeLayers   = []int64{30 * mib, mib, 160 * mib, 20 * mib, 10 * mib, 5 * mib, 2 * mib, mib}
)

// pull has so many nodes pull app:v1 at once. Timed ones check sizes but do not hash:
// they share the cores with the server, as real nodes do not.
func (b bench) pull(server *child.Server, nodes int, verify bool) []node.Outcome {
	target, _ := url.Parse(server.URL) // It was made here.
	ctx, cancel := context.WithTimeout(b.ctx, 5*time.Minute)
	defer cancel()
	outcomes := make([]node.Outcome, nodes)
	var all sync.WaitGroup
	start := make(chan struct{})
	for i := range outcomes {
		all.Go(func() {
			<-start
			ref := oci.Reference{Repo: oci.Repo{Host: upstreamName, Name: "app"}, Tag: "v1"}
			outcomes[i] = node.Pull(ctx, node.Options{Target: target, NoVerify: !verify}, ref)
		})
	}
	close(start)
	all.Wait()
	return outcomes
}

// cold gives the seconds until all nodes are done, the seconds to the first byte, and the bytes that the upstream sent.
func (b bench) cold(link registrytest.Options, layers []int64, nodes int, kinds ...kind) (map[kind]figures, error) {
	up, err := registrytest.Start(link)
	if err != nil {
		return nil, err
	}
	defer up.Stop()
	up.AddImage("app", "v1", layers...)
	return b.medians(kinds, func(k kind) (figures, error) {
		server, err := b.front(k, up, nil)
		if err != nil {
			return nil, err
		}
		defer server.Stop()
		up.ResetCounts()
		start := time.Now()
		outcomes := b.pull(server, nodes, false)
		took := time.Since(start)
		sent := up.BytesSent(everything)
		if k == larder {
			err = b.pull(server, 1, true)[0].Err
		}
		for _, outcome := range outcomes {
			err = cmp.Or(err, outcome.Err)
		}
		return figures{took.Seconds(), outcomes[0].FirstByte.Sub(start).Seconds(), float64(sent)}, err
	})
}

func (b bench) rollout() error {
	results, err := b.cold(uplink, rolloutLayers, 32, larder, distribution)
	show("32 nodes pull one cold 64 MiB image; 32 MiB/s, 20 ms", "1.1x and 1.02x", results, func(f figures) (string, bool) {
		took := f[0] / 2
		sent := f[2] / (64 * mib)
		text := fmt.Sprintf("%.2f s, %.2fx the link's own time, %.3fx the bytes", f[0], took, sent)
		return text, took <= 1.1 && sent <= 1.02
	})
	return err
}

func (b bench) firstByte() error {
	results, err := b.cold(uplink, rolloutLayers, 1, direct, larder, distribution)
	show("The same link, one node: wait for a layer's first byte", "1.25x", results, func(f figures) (string, bool) {
		ratio := f[1] / results[direct][1]
		return fmt.Sprintf("%.0f ms, %.2fx a direct pull's", 1000*f[1], ratio), ratio <= 1.25
	})
	return err
}

func (b bench) oneNode() error {
	link := registrytest.Options{ConnBandwidth: 20 * mib, Latency: 40 * time.Millisecond}
	results, err := b.cold(link, largeLayers, 1, direct, larder, distribution)
	title := "One node pulls a cold 229 MiB image; 20 MiB/s for each connection, 40 ms"
	show(title, "0.25x", results, func(f figures) (string, bool) {
		ratio := f[0] / results[direct][0]
		return fmt.Sprintf("%.2f s, %.2fx a direct pull's", f[0], ratio), ratio <= 0.25
	})
	return err
}

func (b bench) crowd() error {
	up, err := registrytest.Start(registrytest.Options{})
	if err != nil {
		return err
	}
	defer up.Stop()
	up.AddImage("app", "v1", 4*mib, 3*mib, mib)
	results, err := b.medians([]kind{larder, distribution}, func(k kind) (figures, error) {
		server, err := b.warmed(k, up, nil)
		if err != nil {
			return nil, err
		}
		defer server.Stop()
		up.ResetCounts()
		start := time.Now()
		done := make(chan []node.Outcome, 1)
		go func() { done <- b.pull(server, 1000, false) }()
		var peak, failed int64
		for ; len(done) == 0 && err == nil; time.Sleep(5 * time.Millisecond) {
			var now int64
			now, err = child.AnonymousMemory(server.PID)
			peak = max(peak, now)
		}
		for _, outcome := range <-done {
			if outcome.Err != nil {
				failed++
			}
		}
		if k == larder && failed > 0 { // A median must not hide it.
			return nil, fmt.Errorf("%d pulls failed", failed)
		}
		return figures{float64(peak) / mib, float64(up.Count(everything)), float64(failed), time.Since(start).Seconds()}, err
	})
	title := "1,000 nodes pull one cached 8 MiB image of 3 layers at once"
	show(title, "80 MiB, 2 and none", results, func(f figures) (string, bool) {
		text := fmt.Sprintf("%.0f MiB at the peak, %.0f upstream requests, %.0f failed, in %.1f s",
			f[0], f[1], f[2], f[3])
		return text, f[0] <= 80 && f[1] <= 2
	})
	return err
}

// warmed is front, with app:v1 pulled once.
func (b bench) warmed(k kind, up *registrytest.Upstream, files map[string][]byte) (*child.Server, error) {
	server, err := b.front(k, up, files)
	if err != nil || k == nginx {
		return server, err
	}
	if err := b.pull(server, 1, true)[0].Err; err != nil {
		server.Stop()
		return nil, err
	}
	time.Sleep(300 * time.Millisecond) // distribution stores a blob after it has sent it.
	return server, nil
}
