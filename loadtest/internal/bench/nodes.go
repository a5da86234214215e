package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/larder/larder/internal/child"
	"github.com/larder/larder/loadtest/internal/node"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

const (
	kib = 1 << 10
	mib = 1 << 20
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

func manifestPath(target string) string { return "/v2/app/manifests/" + target }

func blobPath(blob registrytest.Blob) string { return "/v2/app/blobs/" + string(blob.Digest) }

func urlOf(server *child.Server, path string) string {
	return server.URL + path + "?ns=" + upstreamName
}

// client talks only to the servers that the benchmark has started, so it checks no certificates.
var client = &http.Client{
	Timeout:   5 * time.Minute,
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, MaxIdleConnsPerHost: 64},
}

// get reads one whole response, and drops it.
func get(ctx context.Context, server *child.Server, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, urlOf(server, path), nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", node.Accept)
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close() //nolint:errcheck // Only read.
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

// startCached starts a server that has the content at the given paths.
func (b bench) startCached(k kind, s setup, paths ...string) (*child.Server, error) {
	server, err := b.start(k, s)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if err := get(b.ctx, server, path); err != nil {
			server.Stop()
			return nil, err
		}
	}
	time.Sleep(300 * time.Millisecond) // distribution stores a blob after it has sent it.
	return server, nil
}
