package main

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"

	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// sarifLog is as much of SARIF 2.1.0 as code scanning needs.
type sarifLog struct {
	Schema  string     `json:"$schema"`
	Version string     `json:"version"`
	Runs    []sarifRun `json:"runs"`
}

type sarifRun struct {
	Tool struct {
		Driver sarifDriver `json:"driver"`
	} `json:"tool"`
	Results     []sarifResult     `json:"results"`
	Invocations []sarifInvocation `json:"invocations,omitempty"`
}

type sarifDriver struct {
	Name    string      `json:"name"`
	Version string      `json:"version"`
	Rules   []sarifRule `json:"rules"`
}

type sarifRule struct {
	ID               string    `json:"id"`
	ShortDescription sarifText `json:"shortDescription"`
}

type sarifText struct {
	Text string `json:"text"`
}

type sarifResult struct {
	RuleID    string          `json:"ruleId,omitempty"`
	Level     string          `json:"level"`
	Message   sarifText       `json:"message"`
	Locations []sarifLocation `json:"locations,omitempty"`
}

type sarifInvocation struct {
	ExecutionSuccessful bool          `json:"executionSuccessful"`
	Notifications       []sarifResult `json:"toolExecutionNotifications"`
}

type sarifLocation struct {
	PhysicalLocation struct {
		ArtifactLocation struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region struct {
			StartLine int `json:"startLine"`
		} `json:"region"`
	} `json:"physicalLocation"`
}

func sarifOf(report preflight.Report) sarifLog {
	run := sarifRun{Results: []sarifResult{}}
	driver := sarifDriver{Name: "larder", Version: server.Version(), Rules: []sarifRule{}}
	var notifications []sarifResult
	for _, n := range noticesOf(report) {
		result := sarifResult{Level: n.level, Message: sarifText{n.message}}
		if n.at.File == "" && n.rule == generalRule {
			notifications = append(notifications, result)
			continue
		}
		// GitHub refuses a whole log for one result with no location.
		n.at.File = cmp.Or(n.at.File, "command-line")
		result.Locations = []sarifLocation{sarifLocationOf(n.at)}
		result.RuleID = n.rule
		run.Results = append(run.Results, result)
		if rule := sarifRuleOf(n.rule); !slices.Contains(driver.Rules, rule) {
			driver.Rules = append(driver.Rules, rule)
		}
	}
	run.Tool.Driver = driver
	if len(notifications) > 0 {
		run.Invocations = []sarifInvocation{{ExecutionSuccessful: true, Notifications: notifications}}
	}
	return sarifLog{Schema: "https://json.schemastore.org/sarif-2.1.0.json", Version: "2.1.0", Runs: []sarifRun{run}}
}

func sarifRuleOf(id string) sarifRule {
	description := "An image could not be checked: " + id
	if id == generalRule {
		description = "An image may be hidden, or needs attention"
	} else if preflight.Verdict(id).Broken() {
		description = "An image does not pull: " + id
	}
	return sarifRule{ID: id, ShortDescription: sarifText{description}}
}

func sarifLocationOf(at imagelist.Place) (location sarifLocation) {
	uri := url.URL{Path: filepath.ToSlash(filepath.Clean(at.File))}
	if filepath.IsAbs(at.File) {
		uri.Scheme = "file"
	}
	location.PhysicalLocation.ArtifactLocation.URI = uri.String()
	location.PhysicalLocation.Region.StartLine = at.Line
	return location
}
