package main

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

var (
	wrkCount   = regexp.MustCompile(`(\d+) requests in`)
	wrkRate    = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)
	wrkFailure = regexp.MustCompile(`Non-2xx.*|Socket errors.*`)
)

// hits returns the requests a second, and the server's processor seconds for each,
// of one cached piece of an image.
func (b bench) hits(
	connections int, pick func(registrytest.Image) (path string, content []byte),
) (map[kind]figures, error) {
	up, err := registrytest.Start(registrytest.Options{})
	if err != nil {
		return nil, err
	}
	defer up.Stop()
	path, content := pick(up.AddImage("app", "v1", 16*mib, 1000, 1000, 1000))
	return b.medians([]kind{nginx, larder, distribution}, func(k kind) (figures, error) {
		server, err := b.warmed(k, up, map[string][]byte{path: content})
		if err != nil {
			return nil, err
		}
		defer server.Stop()

		before, beforeErr := cpuSeconds(server.PID)
		out, err := exec.CommandContext(b.ctx, "wrk", "-t2", fmt.Sprint("-c", connections), "-d3s", "--timeout", "10s",
			"-H", "Accept: "+oci.MediaTypeManifest, server.URL+path+"?ns="+upstreamName).CombinedOutput()
		after, afterErr := cpuSeconds(server.PID)

		count, rate := wrkCount.FindSubmatch(out), wrkRate.FindSubmatch(out)
		err = errors.Join(beforeErr, err, afterErr)
		if err != nil || count == nil || rate == nil || wrkFailure.Match(out) {
			return nil, errors.Join(err, fmt.Errorf("wrk: %s", out))
		}
		requests, _ := strconv.ParseFloat(string(count[1]), 64)
		perSecond, _ := strconv.ParseFloat(string(rate[1]), 64)
		return figures{perSecond, (after - before) / requests}, nil
	})
}

func (b bench) manifestRate() error {
	results, err := b.hits(64, func(i registrytest.Image) (string, []byte) {
		return "/v2/app/manifests/" + string(i.Digest), i.Body
	})
	show("A cached manifest by digest, 64 connections of wrk", "0.55x", results, func(f figures) (string, bool) {
		ratio := f[0] / results[nginx][0]
		return fmt.Sprintf("%.0f a second, %.2fx nginx's", f[0], ratio), ratio >= 0.55
	})
	return err
}

func (b bench) blobCost() error {
	results, err := b.hits(16, func(i registrytest.Image) (string, []byte) {
		return "/v2/app/blobs/" + string(i.Layers[0].Digest), i.Layers[0].Bytes()
	})
	show("A cached 16 MiB blob, 16 connections of wrk", "1.35x at 0.95x", results, func(f figures) (string, bool) {
		cost := f[1] / results[nginx][1]
		rate := f[0] / results[nginx][0]
		text := fmt.Sprintf("%.0f ms of CPU a GiB, %.2fx nginx's; %.1f GiB/s, %.2fx its rate",
			f[1]*64*1000, cost, f[0]/64, rate)
		return text, cost <= 1.35 && rate >= 0.95
	})
	return err
}
