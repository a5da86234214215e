package rig

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/registrytest"
)

// Client makes requests to one server, and fails the test if it gets no answer.
type Client struct {
	URL  string
	HTTP *http.Client

	t       testing.TB
	headers []string
}

// With returns a client that always sends these headers.
func (c Client) With(headers ...string) Client {
	c.headers = headers
	return c
}

// NewClient returns a client whose connections end with the test.
func NewClient(t testing.TB, url string) Client {
	transport := &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 64}
	t.Cleanup(transport.CloseIdleConnections)
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client := &http.Client{Transport: transport, CheckRedirect: noRedirects, Timeout: 5 * time.Minute}
	return Client{URL: url, HTTP: client, t: t}
}

// WithSmallBuffer returns a client that holds the sender back soon after it stops reading.
// Left alone, the kernel grows a socket's buffer to tens of megabytes, which may take a whole blob.
func (c Client) WithSmallBuffer() Client {
	small := NewClient(c.t, c.URL).With(c.headers...)
	small.HTTP.Transport.(*http.Transport).DialContext = dialWithSmallBuffer
	return small
}

func dialWithSmallBuffer(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn, conn.(*net.TCPConn).SetReadBuffer(256 << 10)
}

// From returns a client whose connections come from another loopback address, as another node's would. It needs Linux.
func (c Client) From(address string) Client {
	node := NewClient(c.t, c.URL).With(c.headers...)
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}
	node.HTTP.Transport.(*http.Transport).DialContext = dialer.DialContext
	return node
}

// Reply is a response whose body may still be arriving.
type Reply struct {
	Status int
	Header http.Header
	Stream io.ReadCloser

	// Set once the stream has been read.
	Body []byte
	Err  error
}

// Open returns as soon as the headers have come. Headers are name, value pairs.
func (c Client) Open(method, path, body string, headers ...string) *Reply {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.URL+path, strings.NewReader(body))
	require.NoError(c.t, err)
	for pair := range slices.Chunk(slices.Concat(c.headers, headers), 2) {
		req.Header.Set(pair[0], pair[1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := c.HTTP.Do(req) //nolint:bodyclose // Finish closes it, or the end of the test does.
	require.NoError(c.t, err)
	return &Reply{Status: resp.StatusCode, Header: resp.Header, Stream: resp.Body}
}

// Take reads the next n bytes into Body.
func (r *Reply) Take(n int64) *Reply {
	part := make([]byte, n)
	var got int
	got, r.Err = io.ReadFull(r.Stream, part)
	r.Body = append(r.Body, part[:got]...)
	return r
}

// Finish reads the rest into Body.
func (r *Reply) Finish() *Reply {
	var rest []byte
	rest, r.Err = io.ReadAll(r.Stream)
	r.Body = append(r.Body, rest...)
	_ = r.Stream.Close()
	return r
}

// Get reads a whole response.
func (c Client) Get(path string, headers ...string) *Reply {
	c.t.Helper()
	return c.Open(http.MethodGet, path, "", headers...).Finish()
}

// Head asks for the headers alone.
func (c Client) Head(path string, headers ...string) *Reply {
	c.t.Helper()
	return c.Open(http.MethodHead, path, "", headers...).Finish()
}

// BlobPath is the route of a blob.
func BlobPath(repo string, d oci.Digest) string { return "/v2/" + repo + "/blobs/" + string(d) }

// ManifestPath is the route of a manifest, by tag or digest.
func ManifestPath[T ~string](repo string, target T) string {
	return "/v2/" + repo + "/manifests/" + string(target)
}

// Want requires that the reply is complete, and is the content that d names.
func (c Client) Want(r *Reply, d oci.Digest) {
	c.t.Helper()
	require.Equal(c.t, http.StatusOK, r.Status, "%.300s", r.Body)
	require.NoError(c.t, r.Err)
	require.Equal(c.t, d, d.Algorithm().FromBytes(r.Body))
	require.Equal(c.t, string(d), r.Header.Get("Docker-Content-Digest"))
}

// PullBlob requires that a blob arrives complete.
func (c Client) PullBlob(repo string, b registrytest.Blob) {
	c.t.Helper()
	c.Want(c.Get(BlobPath(repo, b.Digest)), b.Digest)
}

// Pull fetches an image as containerd does, and requires that all of it arrives.
func (c Client) Pull(repo, target string, image registrytest.Image) {
	c.t.Helper()
	head := c.Head(ManifestPath(repo, target))
	require.Equal(c.t, http.StatusOK, head.Status)
	top := oci.Digest(head.Header.Get("Docker-Content-Digest"))
	reply := c.Get(ManifestPath(repo, top))
	c.Want(reply, top)
	if top != image.Digest {
		require.Contains(c.t, string(reply.Body), string(image.Digest), "%s does not lead to the image", target)
		c.Want(c.Get(ManifestPath(repo, image.Digest)), image.Digest)
	}
	for _, blob := range append([]registrytest.Blob{image.Config}, image.Layers...) {
		c.PullBlob(repo, blob)
	}
}

// Metric adds up the series of a metric that have all the given labels, such as `kind="blob"`.
func (c Client) Metric(name string, labels ...string) (sum float64) {
	for line := range strings.Lines(string(c.Get("/metrics").Body)) {
		rest, named := strings.CutPrefix(line, name)
		lacks := func(label string) bool { return !strings.Contains(rest, label) }
		if named && strings.ContainsAny(rest[:1], "{ ") && !slices.ContainsFunc(labels, lacks) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(rest[strings.LastIndexByte(rest, ' '):]), 64)
			sum += value
		}
	}
	return sum
}
