// Package loadtest drives simulated nodes against registries and mirrors, and
// reports how fast they were served.
package loadtest

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/larder/larder/registry/oci"
)

// The scenarios.
const (
	rollout = "rollout" // every node pulls the same cold images at once
	steady  = "steady"  // warm images, a few of them far more often than the rest
	resolve = "resolve" // the one HEAD of imagePullPolicy: Always
	churn   = "churn"   // more images, evenly, than the cache holds
	outage  = "outage"  // steady, and the upstream stops halfway
)

// Scenarios lists the names that a Plan takes.
func Scenarios() []string { return []string{rollout, steady, resolve, churn, outage} }

// Bounds on any run.
const (
	maxNodes        = 20_000
	maxPulls        = 2_000_000
	maxDuration     = 24 * time.Hour
	harmlessSize    = 2 << 30
	defaultDuration = 10 * time.Second
)

// Origin as a target's URL stands for the built-in upstream itself.
const Origin = "origin"

// Plan is a load test.
type Plan struct {
	Scenario string
	// Targets are URLs, each with an optional NAME= before it.
	Targets []string
	// Images are real ones. Without them, Upstream generates some.
	Images   []oci.Reference
	Upstream Upstream

	// Nodes pull one after another, unless Rate, in pulls a second, starts pulls on a schedule.
	Nodes int
	Rate  float64
	// A round ends at whichever of Pulls and Duration comes first.
	Pulls       int
	Duration    time.Duration
	Rounds      int
	PullTimeout time.Duration

	Platform           oci.Platform
	ByPath, NoVerify   bool
	Username, Password string

	AllowPublicPulls, AllowChurn bool
	Thresholds                   Thresholds
}

// Complete checks the plan, and fills in what depends on its scenario.
func (p *Plan) Complete() error {
	if err := p.validate(); err != nil {
		return err
	}
	p.fillDefaults()
	if err := p.Upstream.validate(); err != nil {
		return err
	}
	if p.mayEvictRealImages() && !p.AllowChurn {
		return errors.New("churn, or more than 2 GiB of generated images, " +
			"could push real images out of the target's cache; add --allow-churn if that is meant")
	}
	return nil
}

func (p *Plan) validate() error {
	switch {
	case !slices.Contains(Scenarios(), p.Scenario):
		return fmt.Errorf("unknown scenario %q: choose one of %s", p.Scenario, strings.Join(Scenarios(), ", "))
	case p.Nodes < 1 || p.Nodes > maxNodes:
		return fmt.Errorf("--nodes must be from 1 to %d", maxNodes)
	case p.Pulls < 0 || p.Pulls > maxPulls:
		return fmt.Errorf("--pulls must be from 1 to %d", maxPulls)
	case p.Duration < 0 || p.Duration > maxDuration || p.PullTimeout <= 0:
		return errors.New("--duration must be positive and at most 24h, and --pull-timeout positive")
	case !(p.Rate == 0 || p.Rate >= 0.01 && p.Rate <= 1e6):
		return errors.New("--rate must be from 0.01 to 1000000")
	case !(p.Thresholds.MaxErrorRate >= 0 && p.Thresholds.MaxErrorRate <= 1):
		return errors.New("--max-error-rate is a share from 0 to 1, such as 0.05")
	case p.Thresholds.anyNegative():
		return errors.New("a threshold cannot be negative")
	case p.Rounds < 0 || p.Rounds > 100:
		return errors.New("--rounds must be from 1 to 100")
	case p.Thresholds.MaxUpstreamRatio > 0 && (p.Scenario == resolve || len(p.Images) > 0):
		return errors.New("--max-upstream-ratio needs the built-in upstream, and a scenario that pulls bytes")
	case len(p.Images) > 0 && (p.Scenario == outage || slices.ContainsFunc(p.Targets, isOrigin)):
		return errors.New("the outage scenario and the origin target need the built-in upstream, so they take no images")
	}

	if i := slices.IndexFunc(p.Images, mayBePublic); i >= 0 && !p.AllowPublicPulls {
		return fmt.Errorf("pulling %s may spend a public registry's quota; add --allow-public-pulls if that is meant",
			p.Images[i])
	}
	for _, text := range p.Targets {
		if _, err := parseTarget(text, "http://127.0.0.1"); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) fillDefaults() {
	p.Upstream.complete(p.Scenario)
	if p.Pulls == 0 && p.Duration == 0 && p.Scenario == rollout {
		p.Pulls = min(maxPulls, p.Nodes*cmp.Or(len(p.Images), p.Upstream.Images))
	} else if p.Pulls == 0 {
		p.Pulls = maxPulls
		p.Duration = cmp.Or(p.Duration, defaultDuration)
	}
	// Real images are cold only once.
	if p.Rounds == 0 && len(p.Targets) > 1 && (p.Scenario != rollout || len(p.Images) == 0) {
		p.Rounds = 3
	}
	p.Rounds = max(p.Rounds, 1)
}

func (p *Plan) mayEvictRealImages() bool {
	generated := int64(p.Upstream.Images) * p.Upstream.ImageSize * int64(p.Rounds)
	fillsCache := p.Scenario == churn || len(p.Images) == 0 && generated > harmlessSize
	return fillsCache && slices.ContainsFunc(p.Targets, func(t string) bool { return !isOrigin(t) })
}

func mayBePublic(ref oci.Reference) bool {
	host := (&url.URL{Host: ref.Repo.Host}).Hostname()
	if ip, err := netip.ParseAddr(host); err == nil {
		return !ip.IsLoopback() && !ip.IsPrivate()
	}
	suffix := host[strings.LastIndexByte(host, '.')+1:]
	return !slices.Contains([]string{"localhost", "test", "internal", "local", "svc"}, suffix)
}

type target struct {
	name   string
	url    *url.URL
	origin bool
}

func isOrigin(text string) bool { return text == Origin || strings.HasSuffix(text, "="+Origin) }

func parseTarget(text, originURL string) (target, error) {
	name, address, named := strings.Cut(text, "=")
	if !named {
		address = name
	}
	if address == Origin {
		address = originURL
	}
	u, err := url.Parse(strings.TrimSuffix(strings.TrimSuffix(address, "/"), "/v2"))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil {
		return target{}, errors.New("--target must be [NAME=]http[s]://HOST[:PORT], with no credentials in it, or origin")
	}
	return target{name: name, url: u, origin: isOrigin(text)}, nil
}
