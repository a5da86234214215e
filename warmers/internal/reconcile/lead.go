package reconcile

import (
	"context"
	"time"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/replica"
)

// Answer tells a follower how this replica's attempt at an image stands. It waits a moment for news.
func (r *Reconciler) Answer(ctx context.Context, question replica.Question) replica.Answer {
	ctx, cancel := context.WithTimeout(ctx, replica.AnswerWithin)
	defer cancel()
	for {
		answer, news := r.answerNow(question)
		if answer.Attempt == 0 || endsTheWait(answer, question.UntilDone) {
			return answer
		}
		question.Request = ""
		question.Attempt = answer.Attempt
		select {
		case <-news:
		case <-ctx.Done():
			return answer
		}
	}
}

func (r *Reconciler) answerNow(question replica.Question) (answer replica.Answer, news <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	img := r.image(question.Image)
	if img == nil || r.ctx.Err() != nil {
		return replica.Answer{}, nil
	}
	if question.Request != "" {
		r.requestCheck(img, question.Request, question.List)
	}
	r.auditImage(img)

	answer = replica.Answer{Attempt: attemptToAwait(img, question), Interval: img.interval()}
	if answer.Attempt > img.outcome.number {
		if answer.Attempt == img.outcome.number+1 {
			answer.Result = img.verdict
		}
		return answer, img.awaitNews()
	}
	answer.Done = true
	answer.Result = img.outcome.verdict
	answer.NextIn = time.Until(img.due)
	answer.History = moves.Record{Tag: img.tag(), Versions: r.config.Moves.History(img.tag())}
	if version := img.pins.Version(); img.isWarm() && version.Pin.Root == img.outcome.status.HeldDigest {
		answer.Pin = version.Pin
	}
	return answer, nil
}

// attemptToAwait gives the number of the outcome that answers a question: the last one, unless another is due.
func attemptToAwait(img *image, question replica.Question) int64 {
	next := max(img.outcome.number+1, img.request.outcome)
	switch {
	case question.Attempt != 0:
		return min(question.Attempt, next) // After a restart the numbers begin again.
	case img.attempt != nil || img.isRequested() || img.quickRetries > 0 || !time.Now().Before(img.due):
		return next
	}
	return img.outcome.number
}

// PinsOf returns a list's pins, for a replica that cannot get its images from the upstream.
func (r *Reconciler) PinsOf(list lists.Key) shared.ListPins {
	r.mu.Lock()
	var record lists.Record
	if s := r.selections[list]; s != nil {
		record = s.record
	}
	r.mu.Unlock()
	return r.config.Pins.OfList(record)
}
