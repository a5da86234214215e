package kube

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/larder/larder/warmers"
)

// moveIsNewsFor is as long as an Event lasts, so that no move is told twice.
const moveIsNewsFor = time.Hour

// announceMove gives an object an Event if the tag of one of its images has just moved.
func (c *Controller) announceMove(object corev1.ObjectReference, image warmers.ImageStatus) {
	move := image.LastMove
	if move == nil || time.Since(move.Seen) > moveIsNewsFor {
		return
	}
	topic := fmt.Sprint(image.Reference, move.From, move.To)
	c.client.Event(c.ctx, object, corev1.EventTypeNormal, "TagMoved", topic, image.Reference+": "+move.String())
}

// announceOtherMoves is for the lists of the API and of files, which have no object. Their Events go to Larder's own.
func (c *Controller) announceOtherMoves(statuses map[warmers.Key]warmers.Status) {
	view := c.views.install.mirror
	if view == nil {
		return
	}
	own := view.Get(c.client.Namespace + "/" + c.Install).workload
	for key, list := range statuses {
		if own == nil || key.Source != warmers.FromAPI && key.Source != warmers.FromFile {
			continue
		}
		for _, image := range list.Images {
			c.announceMove(own.object, image)
		}
	}
}
