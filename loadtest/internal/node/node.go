// Package node pulls an image as containerd does on a node that has nothing yet.
package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder/larder/registry/oci"
)

const (
	blobsAtOnce = 3
	maxResumes  = 3
	maxIndexes  = 4
)

// Accept is the header that containerd sends for a manifest.
var Accept = strings.Join([]string{
	oci.MediaTypeDockerManifest, oci.MediaTypeDockerList, oci.MediaTypeManifest, oci.MediaTypeIndex, "*/*",
}, ", ")

// Options holds the settings with which nodes pull.
type Options struct {
	Target *url.URL
	// ByPath puts the upstream in the path, in place of ?ns=.
	ByPath             bool
	Platform           oci.Platform
	Username, Password string
	NoVerify           bool
	// ResolveOnly stops after the first HEAD, as on a node that has the image.
	ResolveOnly bool
	// Received, if set, counts bytes as they arrive.
	Received *atomic.Int64
	// Dial, if set, makes the connections.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Outcome is what one pull did.
type Outcome struct {
	// FirstByte is when the first byte of a layer came, or else the last answer.
	FirstByte time.Time
	Bytes     int64
	// Content is what the pull needed.
	Content []oci.Descriptor
	Err     error
}

// pull has its own connections and its own token.
type pull struct {
	options Options
	client  *http.Client
	ref     oci.Reference

	mu            sync.Mutex
	outcome       Outcome
	authorization string
}

// Pull pulls one image.
func Pull(ctx context.Context, options Options, ref oci.Reference) Outcome {
	transport := &http.Transport{
		DialContext:         options.Dial,
		DisableCompression:  true,
		MaxIdleConnsPerHost: blobsAtOnce,
		Proxy:               http.ProxyFromEnvironment,
	}
	defer transport.CloseIdleConnections()
	p := &pull{options: options, client: &http.Client{Transport: transport}, ref: ref}
	err := p.run(ctx)
	p.outcome.Err = err
	if p.outcome.FirstByte.IsZero() {
		p.outcome.FirstByte = time.Now()
	}
	return p.outcome
}

func (p *pull) run(ctx context.Context) error {
	head, err := p.request(ctx, http.MethodHead, "manifests/"+p.ref.Target(), 0)
	if err != nil {
		return err
	}
	_ = head.Body.Close()
	d, err := oci.ParseDigest(cmp.Or(string(p.ref.Digest), head.Header.Get("Docker-Content-Digest")))
	if err != nil || p.options.ResolveOnly {
		return failure("no digest", err)
	}

	links, err := p.manifests(ctx, oci.Descriptor{Digest: d, Size: head.ContentLength})
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(blobsAtOnce)
	for i, blob := range links.Blobs() {
		if len(blob.URLs) == 0 {
			group.Go(func() error { return p.fetch(ctx, "blobs/", blob, io.Discard, i > 0) })
		}
	}
	return group.Wait()
}

// manifests follows indexes down to the platform's manifest.
func (p *pull) manifests(ctx context.Context, d oci.Descriptor) (oci.Links, error) {
	for range maxIndexes {
		var body bytes.Buffer
		if d.Size < 0 || d.Size > oci.MaxManifestSize {
			return oci.Links{}, failure("bad manifest", fmt.Errorf("%s is stated to have %d bytes", d.Digest, d.Size))
		}
		if err := p.fetch(ctx, "manifests/", d, &body, false); err != nil {
			return oci.Links{}, err
		}
		links, err := oci.Manifest{Digest: d.Digest, Body: body.Bytes()}.Links()
		if err != nil || len(links.Manifests) == 0 {
			return links, failure("bad manifest", err)
		}
		var found bool
		d, found = p.choose(links.Manifests)
		if !found {
			return links, failure("platform missing", fmt.Errorf("%s has no image for %s", p.ref, p.options.Platform))
		}
	}
	return oci.Links{}, failure("bad manifest", errors.New("its indexes are nested too deeply"))
}

// choose picks the entry of an index that containerd would. One with no platform comes last.
func (p *pull) choose(entries []oci.Descriptor) (best oci.Descriptor, found bool) {
	for _, entry := range entries {
		if entry.Platform == nil {
			if !found {
				best, found = entry, true
			}
			continue
		}
		offered := oci.PlatformOf(*entry.Platform)
		better := best.Platform == nil || p.options.Platform.Prefers(offered, oci.PlatformOf(*best.Platform))
		if p.options.Platform.Runs(offered) && better {
			best, found = entry, true
		}
	}
	return best, found
}

type buffer [128 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// fetch reads content, reopening it as containerd does when it closes short.
func (p *pull) fetch(ctx context.Context, route string, d oci.Descriptor, to io.Writer, isLayer bool) error {
	p.mu.Lock()
	p.outcome.Content = append(p.outcome.Content, oci.Descriptor{Digest: d.Digest, Size: d.Size})
	p.mu.Unlock()
	digester := d.Digest.Algorithm().Digester()
	counted := &counter{pull: p, to: to, isLayer: isLayer}
	if !p.options.NoVerify {
		counted.to = io.MultiWriter(to, digester.Hash())
	}

	for fruitless := 0; ; fruitless++ {
		before := counted.n
		err := p.copyFrom(ctx, route+string(d.Digest), counted, d.Size)
		if counted.n > before {
			fruitless = 0
		}
		if err == nil {
			break
		}
		if !errors.Is(err, io.ErrUnexpectedEOF) || fruitless == maxResumes {
			return err
		}
	}
	if counted.n != d.Size || !p.options.NoVerify && digester.Digest() != d.Digest {
		return failure("wrong bytes", fmt.Errorf("%d bytes came for %s, and are not it", counted.n, d.Digest))
	}
	return nil
}

func (p *pull) copyFrom(ctx context.Context, path string, to *counter, size int64) error {
	resp, err := p.request(ctx, http.MethodGet, path, to.n)
	if err != nil {
		return err
	}
	defer resp.Body.Close() //nolint:errcheck // Only read.
	if resp.StatusCode != http.StatusPartialContent {
		if _, err := io.CopyN(io.Discard, resp.Body, to.n); err != nil {
			return err
		}
	}
	b := buffers.Get().(*buffer)
	defer buffers.Put(b)
	_, err = io.CopyBuffer(to, io.LimitReader(resp.Body, size-to.n+1), b[:])
	return err
}

type counter struct {
	pull    *pull
	to      io.Writer
	isLayer bool
	n       int64
}

func (c *counter) Write(b []byte) (int, error) {
	c.n += int64(len(b))
	p := c.pull
	p.mu.Lock()
	p.outcome.Bytes += int64(len(b))
	if c.isLayer && p.outcome.FirstByte.IsZero() {
		p.outcome.FirstByte = time.Now()
	}
	p.mu.Unlock()

	if p.options.Received != nil {
		p.options.Received.Add(int64(len(b)))
	}
	return c.to.Write(b)
}
