package warmers

import (
	"time"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

// State says what the mirror holds, where a verdict says what the upstream has.
type State string

// A list is Warming, Ready or Failed. An image is Warming, Warm or Failed.
const (
	Warming = State(lists.Warming)
	Ready   = State(lists.Ready)
	Warm    = State(lists.Warm)
	Failed  = State(lists.Failed)
)

// Status is a list with the state of its images.
type Status struct {
	Key
	Revision  int64    `json:"revision"`
	State     State    `json:"state"`
	Detail    string   `json:"detail,omitempty"`
	Platforms []string `json:"platforms"`
	Refresh   string   `json:"refresh"`
	Referrers bool     `json:"referrers,omitempty"`
	// Checked is the time since which every image has had an attempt. It is zero while the list is warming.
	Checked time.Time `json:"checked,omitzero"`
	// SourceError says why the list's file cannot be used now. The last good list stands.
	SourceError string `json:"sourceError,omitempty"`
	// BytesNeeded and BytesFree are set if images do not fit.
	BytesNeeded int64 `json:"bytesNeeded,omitempty"`
	BytesFree   int64 `json:"bytesFree,omitempty"`
	// PrePull is set if the list asks for its images on nodes. Only the API fills in the progress.
	PrePull *PrePullStatus `json:"prePull,omitempty"`

	// Patterns says what each pattern of tags has matched. Those images are among Images.
	Patterns []PatternStatus `json:"patterns,omitempty"`

	Images   []ImageStatus       `json:"images"`
	Warnings []imagelist.Warning `json:"warnings,omitempty"`
}

// PatternStatus is how one pattern of a list stands.
type PatternStatus = lists.PatternStatus

// PrePullStatus says how far a list's images have got onto its nodes.
type PrePullStatus prepull.Status

// ImageStatus is the state of one image. It has no verdict until the image has been checked.
type ImageStatus struct {
	preflight.Result
	State State `json:"state"`
	// HeldDigest is the version that is complete and pinned. Digest is the upstream's.
	HeldDigest oci.Digest `json:"heldDigest,omitempty"`
	// Private is set if what is held goes only to clients with credentials.
	Private bool  `json:"private,omitempty"`
	Size    int64 `json:"size,omitempty"`
	Fetched int64 `json:"fetched,omitempty"`
	// LastMove is set if the image's tag has been seen to move.
	LastMove *moves.Move `json:"lastMove,omitempty"`
	// Workloads are the first of those that use a discovered image. Only the API sets them.
	Workloads []string `json:"workloads,omitempty"`
}

func publicStatuses(statuses []lists.Status) []Status {
	public := make([]Status, len(statuses))
	for i, status := range statuses {
		public[i] = publicStatus(status)
	}
	return public
}

func publicStatus(status lists.Status) Status {
	images := make([]ImageStatus, len(status.Images))
	for i, image := range status.Images {
		images[i] = publicImageStatus(image)
	}
	var prePull *PrePullStatus
	if status.PrePull {
		prePull = &PrePullStatus{State: prepull.Waiting, NodeSelector: status.NodeSelector}
	}
	return Status{
		Key:         Key(status.Key),
		Revision:    status.Revision,
		State:       State(status.State),
		Detail:      status.Detail,
		Platforms:   status.Platforms,
		Refresh:     status.Refresh,
		Referrers:   status.Referrers,
		Checked:     status.Checked,
		SourceError: status.SourceError,
		BytesNeeded: status.BytesNeeded,
		BytesFree:   status.BytesFree,
		PrePull:     prePull,
		Patterns:    status.Patterns,
		Images:      images,
		Warnings:    status.Warnings,
	}
}

func publicImageStatus(image lists.ImageStatus) ImageStatus {
	return ImageStatus{
		Result:     image.Result,
		State:      State(image.State),
		HeldDigest: image.HeldDigest,
		Private:    image.Private,
		Size:       image.Size,
		Fetched:    image.Fetched,
		LastMove:   image.LastMove,
	}
}
