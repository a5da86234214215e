package api

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/larder/larder/internal/setting"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/warmers/internal/notify"
)

// NotificationsPath takes registries' push notifications. It has a token of its own, which opens no other route.
const NotificationsPath = Prefix + "notifications"

const maxNotification = 1 << 20

// Notifications says how many of registries' notifications this replica has had.
type Notifications struct {
	// Tags counts the tags that were refreshed. Ignored counts those of repositories that are not mirrored.
	Tags    int64     `json:"tags"`
	Ignored int64     `json:"ignored"`
	Last    time.Time `json:"last,omitzero"`
}

// notified is the answer to a notification.
type notified struct {
	Refreshing []string `json:"refreshing"`
	Ignored    []string `json:"ignored"`
}

// notificationCounter is shared by all copies of a handler.
type notificationCounter struct {
	mu    sync.Mutex
	total Notifications
}

func (c *notificationCounter) add(answer notified) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total.Tags += int64(len(answer.Refreshing))
	c.total.Ignored += int64(len(answer.Ignored))
	c.total.Last = time.Now()
}

func (c *notificationCounter) read() *Notifications {
	c.mu.Lock()
	defer c.mu.Unlock()
	return new(c.total)
}

// admitNotification takes the token with or without "Bearer", since Harbor sends its auth header as it was typed.
func (a Access) admitNotification(w http.ResponseWriter, r *http.Request) error {
	if a.NotificationToken == nil {
		return problemf(http.StatusForbidden,
			"notifications are off: they need %s", setting.Name("--notification-token-file"))
	}
	token, err := a.NotificationToken()
	if err != nil {
		return problemf(http.StatusServiceUnavailable, "the server cannot read its notification token")
	}
	given := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !isToken(given, token) {
		return challenge(w, "the notification token is missing or wrong")
	}
	return nil
}

// takeNotification accepts hints that it cannot use, since a registry would send them again for ever.
func (h handler) takeNotification(w http.ResponseWriter, r *http.Request) error {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxNotification+1))
	if len(body) > maxNotification {
		return problemf(http.StatusRequestEntityTooLarge, "a notification can have %d MiB", maxNotification>>20)
	}
	if err != nil {
		return problemf(http.StatusBadRequest, "reading the body: %v", err)
	}
	hints, err := notify.Parse(body)
	if err != nil {
		return problemf(http.StatusBadRequest, "%v", err)
	}

	answer := notified{Refreshing: []string{}, Ignored: []string{}}
	var tags []oci.Reference
	for _, hint := range hints {
		host := cmp.Or(r.URL.Query().Get("upstream"), hint.Host)
		repos := h.upstreams.ReposAt(host, hint.Path)
		if len(repos) == 0 {
			answer.Ignored = append(answer.Ignored, fmt.Sprintf("%.255s/%.255s", host, hint.Path))
		}
		for _, repo := range repos {
			tag := oci.Reference{Repo: repo, Tag: hint.Tag}
			tags = append(tags, tag)
			answer.Refreshing = append(answer.Refreshing, tag.String())
		}
	}
	if err := h.tags.Notify(tags); err != nil {
		return err
	}

	h.notifications.add(answer)
	if len(answer.Ignored) > 0 {
		h.log.Warn("a notification names a repository that is not mirrored, or that a rule refuses",
			"repository", answer.Ignored[0],
			"advice", "if the registry has another name here, add ?upstream=NAME to the notification's URL")
	}
	return reply(w, http.StatusAccepted, answer)
}
