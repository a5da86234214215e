package registry

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/larder/larder/registry/mirror"
	"github.com/larder/larder/registry/oci"
)

func serveManifest(p *pull, repo mirror.Repo) (err error) {
	var m oci.Manifest
	if ref := p.route.ref; ref.Digest != "" {
		m, p.outcome, err = repo.Manifest(p.ctx, ref.Digest)
	} else {
		m, p.outcome, err = repo.Tagged(p.ctx, ref.Tag)
	}
	if err != nil {
		return err
	}
	repo.NoteRead(m)
	p.manifest = m
	return sendManifest(p, m)
}

func sendManifest(p *pull, m oci.Manifest) error {
	if describe(p, m.MediaType, m.Digest) {
		return nil
	}
	p.Header()["Content-Length"] = []string{strconv.Itoa(len(m.Body))}
	p.WriteHeader(http.StatusOK)
	if p.request.Method == http.MethodHead {
		return nil
	}
	_, err := p.Write(m.Body)
	return err
}

// describe sets the headers that identify content. If the client has that
// content already, it answers 304 and returns true.
func describe(p *pull, mediaType string, d oci.Digest) (notModified bool) {
	// One slice backs all three headers, which saves two allocations.
	values := []string{mediaType, string(d), etagOf(d)}
	header := p.Header()
	header["Content-Type"] = values[0:1:1]
	header["Docker-Content-Digest"] = values[1:2:2]
	header["Etag"] = values[2:]
	if have := p.request.Header.Get("If-None-Match"); have == "*" || strings.Contains(have, string(d)) {
		p.WriteHeader(http.StatusNotModified)
		return true
	}
	return false
}

func etagOf(d oci.Digest) string { return `"` + string(d) + `"` }
