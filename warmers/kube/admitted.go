package kube

import (
	"maps"
	"sync"
	"time"

	"github.com/larder/larder/warmers"
)

const (
	// admittedFor is ample for discovery to take over, or for the pods to pull.
	admittedFor = 5 * time.Minute
	maxAdmitted = 1000
)

// admitted are the images that the webhook has let in lately.
type admitted struct {
	mu    sync.Mutex
	until map[imageOf]time.Time
}

func (c *Controller) admit(image imageOf) {
	c.admitted.mu.Lock()
	defer c.admitted.mu.Unlock()
	if c.admitted.until == nil {
		c.admitted.until = map[imageOf]time.Time{}
	}
	if len(c.admitted.until) < maxAdmitted {
		c.admitted.until[image] = time.Now().Add(admittedFor)
		c.dirty.Store(true)
	}
}

func (c *Controller) declareAdmitted() {
	c.admitted.mu.Lock()
	maps.DeleteFunc(c.admitted.until, func(image imageOf, until time.Time) bool {
		discovered := c.users[image] != nil
		return discovered || time.Now().After(until)
	})
	wanted := c.listsOf(warmers.FromAdmission, maps.Keys(c.admitted.until))
	c.admitted.mu.Unlock()

	// A list that is refused only means that its images are not warmed ahead.
	c.lists.Declare(warmers.FromAdmission, func(warmers.Key) bool { return true }, wanted)
}
