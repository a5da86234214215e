package main

import (
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	File    string        `xml:"file,attr,omitempty"`
	Line    int           `xml:"line,attr,omitempty"`
	Failure *junitProblem `xml:"failure"`
	Error   *junitProblem `xml:"error"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitProblem struct {
	Type    preflight.Verdict `xml:"type,attr"`
	Message string            `xml:"message,attr"`
	Text    string            `xml:",chardata"`
}

// printJUnit makes a broken image a failure, and an inconclusive one an error.
func printJUnit(cmd *cobra.Command, report preflight.Report) error {
	suite := junitSuite{Name: "larder check", Tests: len(report.Images)}
	suite.Failures, suite.Errors = count(report.Images)
	for _, r := range report.Images {
		c := junitCase{Name: r.Reference, Class: "images", Output: strings.Join(r.Warnings, "\n")}
		if len(r.Sources) > 0 {
			c.File = r.Sources[0].File
			c.Line = r.Sources[0].Line
		}
		problem := &junitProblem{Type: r.Verdict, Message: r.Detail, Text: strings.Join(explanation(r), "\n")}
		if r.Verdict.Broken() {
			c.Failure = problem
		} else if r.Verdict != preflight.OK {
			c.Error = problem
		}
		suite.Cases = append(suite.Cases, c)
	}
	document, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   junitSuite
	}{Suite: suite}, "", "  ")
	if err != nil {
		return err
	}
	return printText(cmd, xml.Header+string(document)+"\n")
}

var (
	escapeMessage  = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	escapeProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

// annotations are GitHub Actions workflow commands.
func annotations(report preflight.Report) string {
	var out strings.Builder
	annotate := func(level string, at imagelist.Place, title, message string) {
		where := ""
		if at.File != "" && at.File != stdinName {
			where = fmt.Sprintf("file=%s,line=%d,", escapeProperty.Replace(at.File), max(1, at.Line))
		}
		fmt.Fprintf(&out, "::%s %stitle=%s::%s\n", level, where, title, escapeMessage.Replace(message))
	}
	for _, r := range report.Images {
		sources := r.Sources
		if len(sources) == 0 {
			sources = []imagelist.Source{{}}
		}
		for _, source := range sources {
			if r.Verdict.Broken() {
				annotate("error", source.Place, string(r.Verdict), r.Reference+": "+r.Detail)
			} else if r.Verdict != preflight.OK {
				annotate("warning", source.Place, string(r.Verdict), r.Reference+": "+r.Detail)
			}
			for _, warning := range r.Warnings {
				annotate("warning", source.Place, "larder", r.Reference+": "+warning)
			}
		}
	}
	for _, w := range report.Warnings {
		annotate("warning", w.Place, "larder", w.Message)
	}
	return out.String()
}
