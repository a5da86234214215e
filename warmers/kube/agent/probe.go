package agent

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/larder/larder/internal/background"
)

// A hung mirror blocks every pull on the node, so its entries go after two failed rounds of probes.
const (
	probeTimeout = 3 * time.Second
	maxMisses    = 2
	// Each probe reaches one replica. After a miss several go out, so that one hung replica does not count for all.
	probesAfterMiss = 6
)

// prober asks only whether the mirror answers, and sends no secret. Whether the runtime
// trusts its certificate shows in the proof.
var prober = &http.Client{
	Timeout:   probeTimeout,
	Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
}

// probeAny sends some probes at once, and succeeds if one does.
func (a *Agent) probeAny(ctx context.Context, mirror string, probes int) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan error, probes)
	for range probes {
		background.Go(func() { results <- background.Catch(func() error { return a.probe(ctx, mirror) }) })
	}
	for range probes {
		err = <-results
		if err == nil {
			break
		}
	}
	return err
}

func (a *Agent) probe(ctx context.Context, mirror string) error {
	if mirror == "" {
		return fmt.Errorf("the Service %s has not been found", a.Service)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(mirror, "/")+"/v2/", nil)
	if err != nil {
		return err
	}
	resp, err := prober.Do(req)
	if err != nil {
		return err
	}
	_ = resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusUnauthorized {
		return fmt.Errorf("%s answered %s", mirror, resp.Status)
	}
	return nil
}
