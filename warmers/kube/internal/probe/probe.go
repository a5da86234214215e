// Package probe asks the mirror or Spegel a question that the headers of the answer settle.
package probe

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/larder/larder/registry/oci"
)

// Timeout is how long an answer may take.
const Timeout = 3 * time.Second

// The client sends no secret of a pod, and so checks no certificate. Whether the
// runtime trusts the mirror's shows in the agent's proof.
var client = &http.Client{
	Timeout:   Timeout,
	Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
}

// Answer is a response without its body.
type Answer struct {
	StatusCode    int
	Status        string
	Header        http.Header
	ContentLength int64
}

// Send makes one request, on a connection of its own. header may be nil.
func Send(ctx context.Context, method, address string, header http.Header) (Answer, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return Answer{}, err
	}
	maps.Copy(request.Header, header)
	response, err := client.Do(request)
	if err != nil {
		return Answer{}, err
	}
	_ = response.Body.Close()
	return Answer{
		StatusCode:    response.StatusCode,
		Status:        response.Status,
		Header:        response.Header,
		ContentLength: response.ContentLength,
	}, nil
}

// ManifestURL is where containerd would ask a server for a manifest.
func ManifestURL(server string, repo oci.Repo, tagOrDigest string) string {
	server = strings.TrimSuffix(server, "/")
	return fmt.Sprintf("%s/v2/%s/manifests/%s?ns=%s", server, repo.Name, tagOrDigest, url.QueryEscape(repo.Host))
}
