package render

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/internal/finder"
)

// unit is one thing that was read: a file, a chart, a kustomization, or what Flux or Argo CD would deploy.
type unit struct {
	// path is the file or the folder. It is empty for what Flux or Argo CD deploy.
	path  string
	named bool
	// group is the folder of the chart or kustomization whose one warning this unit's are part of, if any.
	group string
	// home is where an image points that has no better place.
	home place
	// sourceFiles are where its images may be written, the one that wins first.
	sourceFiles []string
	// consumed are the files and folders that it has dealt with, which then do not count on their own.
	consumed []string

	// warnings are about the unit itself, and so come before those of its findings.
	warnings []warning
	findings []findings
	objects  []*object
	// parent is the object that deploys it, if any.
	parent *object
	// surroundings is a digest of what its objects may refer to, here or in the units above.
	surroundings [sha256.Size]byte
	// children are what its objects deploy.
	children []*unit
	// superseded are the objects whose images this unit knows better.
	superseded []*object

	unseen       []unseenRelease
	failedCharts []failedChart
	err          error
}

// place is a line of a file, by its absolute path.
type place struct {
	file string
	line int
}

type warning struct {
	at      place
	message string
}

// findings are the finder's, with lines that are those of file.
type findings struct {
	file     string
	mentions []finder.Mention
	warnings []finder.Warning
	// guessed is set where something could not be rendered.
	guessed bool
}

// unseenRelease is a Helm release whose chart is not at hand.
type unseenRelease struct {
	at   place
	name string
	// fetchable is set if its chart is in a repository that Larder can download from.
	fetchable bool
}

type failedChart struct {
	at place
	*helm.FetchError
}

// findingsFor returns the findings that point into a file.
func (u *unit) findingsFor(file string, guessed bool) *findings {
	for i := range u.findings {
		if u.findings[i].file == file && u.findings[i].guessed == guessed {
			return &u.findings[i]
		}
	}
	u.findings = append(u.findings, findings{file: file, guessed: guessed})
	return &u.findings[len(u.findings)-1]
}

func (u *unit) warn(format string, args ...any) { u.warnAt(u.home, format, args...) }

func (u *unit) warnAt(at place, format string, args ...any) {
	u.warnings = append(u.warnings, warning{at: at, message: fmt.Sprintf(format, args...)})
}

// noteFetchFailure reports whether err is a chart that could not be fetched, which has a verdict of its own.
func (u *unit) noteFetchFailure(err error, at place) bool {
	failure, failed := errors.AsType[*helm.FetchError](err)
	if failed {
		u.failedCharts = append(u.failedCharts, failedChart{at: at, FetchError: failure})
	}
	return failed
}
