package kube

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/preflight"
)

// imageIn is an image that an object names.
type imageIn struct {
	object    types.UID
	reference string
}

// incident is the time from an Event that says that an image is broken to one that says that it has recovered.
type incident struct {
	open bool
	// number counts the earlier ones. It is part of the Events' topics, so that a new failure is news.
	number int
}

func (c *Controller) announceBroken(object corev1.ObjectReference, reference, topic, message string) {
	key := imageIn{object.UID, reference}
	i, _ := c.incidents.Get(key)
	i.open = true
	c.incidents.Add(key, i)
	c.client.Event(c.ctx, object, corev1.EventTypeWarning, "ImageBroken", fmt.Sprint(reference, topic, i.number), message)
}

// resumeIncidents opens those that a WarmList's stored status shows, which may be from before a restart.
func (c *Controller) resumeIncidents(d declaration) {
	for _, p := range d.status.Problems {
		if p.Verdict.Broken() {
			c.incidents.ContainsOrAdd(imageIn{d.object.UID, p.Reference}, incident{open: true})
		}
	}
}

// announceRecovery ends the image's incident, if it has one and is sound again.
func (c *Controller) announceRecovery(object corev1.ObjectReference, image warmers.ImageStatus) {
	key := imageIn{object.UID, image.Reference}
	i, _ := c.incidents.Get(key)
	if !i.open || image.State != warmers.Warm || image.Verdict != preflight.OK {
		return
	}
	c.incidents.Add(key, incident{number: i.number + 1})
	message := fmt.Sprintf("%s is valid upstream again, and is cached", image.Reference)
	c.client.Event(c.ctx, object, corev1.EventTypeNormal, "ImageRecovered", fmt.Sprint(image.Reference, i.number), message)
}
