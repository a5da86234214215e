package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/render"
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

// generalRule is that of a warning with no verdict.
const generalRule = "larder"

// notice is one thing to say at one place.
type notice struct {
	// level is error or warning, and rule is a verdict or generalRule.
	level, rule string
	// at has no File if there is none to point at.
	at      imagelist.Place
	message string
}

func noticesOf(report preflight.Report) (notices []notice) {
	add := func(level, rule string, at imagelist.Place, message string) {
		if at.File == render.StdinName {
			at = imagelist.Place{}
		}
		at.File = fromWorkingFolder(at.File)
		at.Line = max(1, at.Line)
		notices = append(notices, notice{level: level, rule: rule, at: at, message: message})
	}
	for _, r := range report.Images {
		for _, place := range placesOf(r) {
			if r.Verdict.Broken() {
				add("error", string(r.Verdict), place, r.Reference+": "+r.Detail)
			} else if r.Verdict != preflight.OK {
				add("warning", string(r.Verdict), place, r.Reference+": "+r.Detail)
			}
			for _, warning := range r.Warnings {
				add("warning", generalRule, place, r.Reference+": "+warning)
			}
		}
	}
	for _, w := range report.Warnings {
		add("warning", generalRule, w.Place, w.Message)
	}
	return notices
}

// fromWorkingFolder shortens an absolute path, since CI runs at the top of the repository and finds files from there.
func fromWorkingFolder(path string) string {
	dir, _ := os.Getwd() // Without it, the path stays as it is.
	if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) {
		return relative
	}
	return path
}

// placesOf has each line once, though it may be rendered into many objects. It is never empty.
func placesOf(r preflight.Result) (places []imagelist.Place) {
	if len(r.Sources) == 0 {
		return []imagelist.Place{{}}
	}
	for _, source := range r.Sources {
		places = append(places, source.Place)
	}
	return slices.Compact(places)
}

// annotations are GitHub Actions workflow commands.
func annotations(report preflight.Report) string {
	var out strings.Builder
	for _, n := range noticesOf(report) {
		where := ""
		if n.at.File != "" {
			where = fmt.Sprintf("file=%s,line=%d,", escapeProperty.Replace(n.at.File), n.at.Line)
		}
		fmt.Fprintf(&out, "::%s %stitle=%s::%s\n", n.level, where, n.rule, escapeMessage.Replace(n.message))
	}
	return out.String()
}
