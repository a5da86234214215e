package agent

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/warmers/kube/internal/probe"
)

// A hung mirror blocks every pull on the node, so its entries go after two failed rounds of probes.
const (
	maxMisses = 2
	// Each probe reaches one replica. After a miss several go out, so that one hung replica does not count for all.
	probesAfterMiss = 6
)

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
	answer, err := probe.Send(ctx, http.MethodGet, strings.TrimSuffix(mirror, "/")+"/v2/", nil)
	if err != nil {
		return err
	}
	if answer.StatusCode != http.StatusOK && answer.StatusCode != http.StatusUnauthorized {
		return fmt.Errorf("%s answered %s", mirror, answer.Status)
	}
	return nil
}
