package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/registry/registrytest"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

const busyConnections = 16

var blobGets = registrytest.Match{Method: http.MethodGet, Path: "/blobs/"}

// busyHits is the same load on an idle server, and on that server while it has other work.
type busyHits struct {
	idle, busy load
	// fetched is the blobs that the other work asked the upstream for during the load.
	fetched int
}

// otherWork makes a server busy. Its stop function fails if the work did not last until then.
type otherWork func(*child.Server) (stop func() error, err error)

func (b bench) hitsBeside(title string, s setup, work otherWork) error {
	s.upstream.AddImage("app", "v1", kib, kib, kib, kib)
	path := manifestPath("v1")
	all, err := inRounds(b, []kind{larder}, func(k kind) (hits busyHits, err error) {
		s.upstream.ResetCounts()
		server, err := b.startCached(k, s, path)
		if err != nil {
			return hits, err
		}
		defer server.Stop()
		hits.idle, err = b.wrk(server, path, busyConnections)
		if err != nil {
			return hits, err
		}

		stop, err := work(server)
		if err != nil {
			return hits, err
		}
		before := s.upstream.Count(blobGets)
		hits.busy, err = b.wrk(server, path, busyConnections)
		hits.fetched = s.upstream.Count(blobGets) - before
		return hits, errors.Join(err, stop())
	})
	if err != nil {
		return err
	}
	return report(title, all, larder,
		figure[busyHits]{name: "p99 when idle", format: "%.1f ms",
			of: func(own, _ busyHits) float64 { return 1000 * own.idle.p99.Seconds() }},
		figure[busyHits]{name: "p99 when busy", format: "%.1f ms",
			of: func(own, _ busyHits) float64 { return 1000 * own.busy.p99.Seconds() }},
		figure[busyHits]{name: "busy relative to idle", format: "%.2fx", atMost: 3,
			of: func(own, _ busyHits) float64 { return own.busy.p99.Seconds() / own.idle.p99.Seconds() }},
		figure[busyHits]{name: "median when busy", format: "%.2f ms",
			of: func(own, _ busyHits) float64 { return 1000 * own.busy.median.Seconds() }},
		figure[busyHits]{name: "blobs fetched meanwhile", format: "%.0f",
			of: func(own, _ busyHits) float64 { return float64(own.fetched) }})
}

func (b bench) hitsWhileWarming() error {
	const images = 10_000
	up, err := registrytest.Start(registrytest.Options{})
	if err != nil {
		return err
	}
	defer up.Stop()
	var list api.Request
	for i := range images {
		repo := fmt.Sprint("team", i%100, "/app")
		up.AddImage(repo, fmt.Sprint(i), kib, kib)
		list.Images = append(list.Images, fmt.Sprint(upstreamName, "/", repo, ":", i))
	}

	warm := func(server *child.Server) (func() error, error) {
		admin := api.Client{Server: server.AdminURL}
		if _, err := admin.PutList(b.ctx, "many", list); err != nil {
			return nil, err
		}
		// By then the store and the heap have grown.
		for up.Count(blobGets) < images && b.ctx.Err() == nil {
			time.Sleep(500 * time.Millisecond)
		}
		return func() error {
			status, err := admin.List(b.ctx, "many", 0)
			if err == nil && status.State != warmers.Warming {
				err = fmt.Errorf("the list was %s before the load ended", status.State)
			}
			return err
		}, nil
	}
	return b.hitsBeside("A cached manifest while 10,000 images warm, 16 connections of wrk", setup{upstream: up}, warm)
}

// hitsWhileEvicting fills a cache with small blobs. Then it pulls small and large ones.
// Each large one evicts over a thousand.
func (b bench) hitsWhileEvicting() error {
	const filling, storm, largeEvery = 10_000, 20_000, 200
	up, err := registrytest.Start(registrytest.Options{})
	if err != nil {
		return err
	}
	defer up.Stop()
	var paths []string
	for i := range filling + storm {
		size := int64(kib)
		if i >= filling && i%largeEvery == 0 {
			size = 8 * mib
		}
		paths = append(paths, blobPath(up.AddBlob("app", size)))
	}

	evict := func(server *child.Server) (func() error, error) {
		// The manifest is read again, since it would be the first to go.
		if err := errors.Join(getAll(b.ctx, server, paths[:filling]), get(b.ctx, server, manifestPath("v1"))); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(b.ctx)
		ended := make(chan error, 1)
		go func() { ended <- getAll(ctx, server, paths[filling:]) }()
		return func() error {
			cancel()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				return errors.Join(errors.New("the storm ended before the load did"), err)
			}
			return nil
		}, nil
	}
	s := setup{upstream: up, larderArgs: []string{"--max-size=64MiB"}}
	return b.hitsBeside("The same in an eviction storm: 8 clients pull cold blobs into a full cache", s, evict)
}

// getAll has eight clients read the paths, in order.
func getAll(ctx context.Context, server *child.Server, paths []string) error {
	clients, clientsCtx := errgroup.WithContext(ctx)
	clients.SetLimit(8)
	for _, path := range paths {
		if clientsCtx.Err() == nil {
			clients.Go(func() error { return get(clientsCtx, server, path) })
		}
	}
	return errors.Join(clients.Wait(), ctx.Err())
}
