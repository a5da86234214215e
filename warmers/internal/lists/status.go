package lists

import (
	"time"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/preflight"
)

// State says what the mirror holds, where a verdict says what the upstream has.
type State string

// A list is Warming, Ready or Failed. An image is Warming, Warm or Failed.
const (
	Warming State = "warming"
	Ready   State = "ready"
	Warm    State = "warm"
	Failed  State = "failed"
)

// Status is a list with the state of its images. warmers.Status is its public form, and describes the fields.
type Status struct {
	Key
	Revision     int64
	State        State
	Detail       string
	Platforms    []string
	Refresh      string
	Referrers    bool
	PrePull      bool
	NodeSelector map[string]string
	Checked      time.Time
	SourceError  string
	BytesNeeded  int64
	BytesFree    int64
	Patterns     []PatternStatus
	Images       []ImageStatus
	Warnings     []imagelist.Warning
}

// ImageStatus is the state of one image. warmers.ImageStatus is its public form.
type ImageStatus struct {
	preflight.Result
	State      State
	HeldDigest oci.Digest
	Private    bool
	Size       int64
	Fetched    int64
	LastMove   *moves.Move
}
