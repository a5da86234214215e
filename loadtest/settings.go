package loadtest

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

// maxImagesNamed bounds the real images that a report's settings list.
const maxImagesNamed = 5

// Setting is one thing that a test was run with, in words.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

var scenarioWords = map[string]string{
	rollout: "every node pulls the same uncached images at once",
	steady:  "cached images, a few of them far more often than the rest",
	resolve: "only the HEAD request of imagePullPolicy: Always",
	churn:   "more images than the cache has room for",
	outage:  "cached images, and the upstream stops halfway",
}

func (p *Plan) settings(tallies []*tally) []Setting {
	settings := []Setting{
		{"Scenario", p.Scenario + ": " + scenarioWords[p.Scenario]},
		{"Load", p.describeLoad()},
		{"Rounds", p.describeRounds()},
		{"Images", p.describeImages()},
	}
	if len(p.Images) == 0 {
		settings = append(settings, Setting{"Upstream", p.Upstream.describe()})
	}
	settings = append(settings, Setting{"Each pull", p.describePull()}, Setting{"Thresholds", p.Thresholds.describe()})
	for _, t := range tallies {
		address := t.url.String()
		if t.name != address {
			address = t.name + " at " + address
		}
		settings = append(settings, Setting{"Target", address})
	}
	return settings
}

func (p *Plan) describeLoad() string {
	if p.Rate > 0 {
		return fmt.Sprint(p.Rate, " pulls a second")
	}
	return fmt.Sprint(p.Nodes, " nodes")
}

func (p *Plan) describeRounds() string {
	var limits []string
	if p.Pulls < maxPulls {
		limits = append(limits, fmt.Sprint(p.Pulls, " pulls"))
	}
	if p.Duration > 0 {
		limits = append(limits, p.Duration.String())
	}
	if len(limits) == 0 {
		limits = append(limits, fmt.Sprint(maxPulls, " pulls"))
	}
	return fmt.Sprintf("%d for each target, of %s", p.Rounds, strings.Join(limits, " or "))
}

func (p *Plan) describeImages() string {
	if len(p.Images) == 0 {
		return fmt.Sprintf("%d generated, of %s in %d layers",
			p.Upstream.Images, humanize.IBytes(uint64(p.Upstream.ImageSize)), len(layerShares))
	}
	var names []string
	for _, image := range p.Images[:min(len(p.Images), maxImagesNamed)] {
		names = append(names, image.String())
	}
	if more := len(p.Images) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

func (p *Plan) describePull() string {
	checks := "verifies every digest"
	if p.NoVerify {
		checks = "checks sizes only"
	}
	return fmt.Sprintf("is for %s, %s, and fails after %s", p.Platform, checks, p.PullTimeout)
}

func (u Upstream) describe() string {
	parts := []string{fmt.Sprintf("built in, answers after %s", u.Latency)}
	if u.Bandwidth > 0 {
		parts = append(parts, humanize.IBytes(uint64(u.Bandwidth))+"/s in all")
	}
	if u.ConnBandwidth > 0 {
		parts = append(parts, humanize.IBytes(uint64(u.ConnBandwidth))+"/s for each connection")
	}
	if u.FailEvery > 0 {
		parts = append(parts, fmt.Sprintf("fails 1 request in %d", u.FailEvery))
	}
	if u.CutEvery > 0 {
		parts = append(parts, fmt.Sprintf("cuts off 1 blob in %d", u.CutEvery))
	}
	return strings.Join(parts, ", ")
}
