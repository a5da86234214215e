package api

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/larder/larder/warmers/imagelist"
)

const (
	// A body above smallBodySize is large. It waits for its turn before the rest of it is read.
	smallBodySize     = 256 << 10
	smallBodiesAtOnce = 1
	largeBodiesAtOnce = 1

	turnTimeout = time.Minute
	// uploadTimeout keeps a stalled client from holding the turn.
	uploadTimeout = time.Minute
)

// bodyQueue bounds the memory that request bodies take. Small ones never wait for large ones.
type bodyQueue struct {
	small, large *semaphore.Weighted
}

func newBodyQueue() bodyQueue {
	return bodyQueue{small: semaphore.NewWeighted(smallBodiesAtOnce), large: semaphore.NewWeighted(largeBodiesAtOnce)}
}

// withBody reads a request's body, and calls parse when it is that body's turn.
func (q bodyQueue) withBody(w http.ResponseWriter, r *http.Request, parse func(body []byte) error) error {
	if r.ContentLength > imagelist.MaxSize {
		return errBodyTooLarge
	}
	var body bytes.Buffer
	if err := readUpTo(&body, r, smallBodySize+1); err != nil {
		return err
	}
	isLarge := body.Len() > smallBodySize
	turns := q.small
	if isLarge {
		turns = q.large
	}

	ctx, cancel := context.WithTimeout(r.Context(), turnTimeout)
	defer cancel()
	if turns.Acquire(ctx, 1) != nil {
		w.Header().Set("Retry-After", "10")
		return problemf(http.StatusServiceUnavailable, "the server is busy reading other bodies; try again")
	}
	defer turns.Release(1)

	if isLarge {
		if err := readRest(w, r, &body); err != nil {
			return err
		}
	}
	return parse(body.Bytes())
}

var errBodyTooLarge = problemf(http.StatusRequestEntityTooLarge, "the body: %v", imagelist.ErrTooLarge)

func readRest(w http.ResponseWriter, r *http.Request, body *bytes.Buffer) error {
	// Only a writer that is not a connection refuses a deadline, and that cannot stall.
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(uploadTimeout))
	body.Grow(int(max(r.ContentLength, 0)))
	if err := readUpTo(body, r, imagelist.MaxSize+1); err != nil {
		return err
	}
	_ = connection.SetReadDeadline(time.Time{})
	if body.Len() > imagelist.MaxSize {
		return errBodyTooLarge
	}
	return nil
}

func readUpTo(body *bytes.Buffer, r *http.Request, size int) error {
	if _, err := body.ReadFrom(io.LimitReader(r.Body, int64(size-body.Len()))); err != nil {
		return problemf(http.StatusBadRequest, "reading the body: %v", err)
	}
	return nil
}
