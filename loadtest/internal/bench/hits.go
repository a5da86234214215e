package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/larder/larder/registry/registrytest"
)

// hits measures the requests for one path that each server has cached.
func (b bench) hits(s setup, path string, content []byte, connections int) (results[load], error) {
	s.files = map[string][]byte{path: content}
	return inRounds(b, []kind{nginx, larder, distribution}, func(k kind) (load, error) {
		server, err := b.startCached(k, s, path)
		if err != nil {
			return load{}, err
		}
		defer server.Stop()
		return b.wrk(server, path, connections)
	})
}

func (b bench) manifestRate() error {
	up, err := registrytest.Start(registrytest.Options{})
	if err != nil {
		return err
	}
	defer up.Stop()
	image := up.AddImage("app", "v1", kib, kib, kib, kib)

	for _, by := range []struct{ name, target string }{{"tag", "v1"}, {"digest", string(image.Digest)}} {
		loads, err := b.hits(setup{upstream: up}, manifestPath(by.target), image.Body, 64)
		if err != nil {
			return err
		}
		err = report("A cached manifest by "+by.name+", 64 connections of wrk", loads, nginx,
			figure[load]{name: "requests a second", format: "%.0f",
				of: func(own, _ load) float64 { return own.perSecond }},
			figure[load]{name: "relative to nginx", format: "%.2fx", atLeast: 0.7,
				of: func(own, nginx load) float64 { return own.perSecond / nginx.perSecond }})
		if err != nil {
			return err
		}
	}
	return nil
}

func (b bench) blobCost() error {
	return b.blobHits("A cached 16 MiB blob, 16 connections of wrk", setup{})
}

func (b bench) blobCostOverTLS() error {
	authority, err := registrytest.NewAuthority()
	if err != nil {
		return err
	}
	certificate, key, err := authority.Issue("127.0.0.1")
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "larder-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // The key is a throwaway one.

	s := setup{certificate: filepath.Join(dir, "cert.pem"), key: filepath.Join(dir, "key.pem")}
	if err := errors.Join(os.WriteFile(s.certificate, certificate, 0o600), os.WriteFile(s.key, key, 0o600)); err != nil {
		return err
	}
	return b.blobHits("The same over TLS 1.3, with AES-128-GCM", s)
}

func (b bench) blobHits(title string, s setup) (err error) {
	const blobsInAGiB = 64
	s.upstream, err = registrytest.Start(registrytest.Options{})
	if err != nil {
		return err
	}
	defer s.upstream.Stop()
	blob := s.upstream.AddBlob("app", 16*mib)

	loads, err := b.hits(s, blobPath(blob), blob.Bytes(), 16)
	if err != nil {
		return err
	}
	return report(title, loads, nginx,
		figure[load]{name: "CPU for a GiB", format: "%.0f ms",
			of: func(own, _ load) float64 { return own.cpuSeconds * blobsInAGiB * 1000 }},
		figure[load]{name: "relative to nginx", format: "%.2fx", atMost: 1.2,
			of: func(own, nginx load) float64 { return own.cpuSeconds / nginx.cpuSeconds }},
		figure[load]{name: "GiB a second", format: "%.1f",
			of: func(own, _ load) float64 { return own.perSecond / blobsInAGiB }})
}
