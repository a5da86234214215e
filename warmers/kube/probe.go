package kube

import (
	"context"
	"net/http"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/larder/larder/internal/pause"
)

// An API server that cannot reach the webhook admits everything, and tells nobody. So Larder asks it
// for a dry run that the webhook always denies. If that succeeds, the webhook was not called.
const (
	probeName   = "webhook-probe"
	probeAnswer = "the webhook has been reached"

	probeEvery = time.Minute
	// The first probes of a new install come before its certificate is trusted and its pods are ready.
	maxProbeMisses = 4
)

// The states of the webhook. It has none until the first probes are over.
const (
	webhookCalled    = "Called"
	webhookNotCalled = "NotCalled"
)

const webhookNotCalledWarning = "the API server does not call the webhook, and admits everything unchecked: " +
	"let the control plane reach Larder's pods on webhook.port"

func answerProbe(context.Context, *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
	return admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Message: probeAnswer}}
}

func (c *Controller) probeWebhook() {
	misses := 0
	for wait := c.upkeepEvery; pause.For(c.ctx, wait); {
		err := c.client.TryCreate(c.ctx, coverages, metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{APIVersion: coverages.GroupVersion().String(), Kind: coverageKind},
			ObjectMeta: metav1.ObjectMeta{Name: probeName},
		})
		wait = c.upkeepEvery
		// Any other error says nothing of the webhook.
		switch {
		case err == nil:
			misses++
			if misses >= maxProbeMisses {
				c.setWebhookState(webhookNotCalled)
			}
		case strings.Contains(err.Error(), probeAnswer):
			misses = 0
			wait = probeEvery
			c.setWebhookState(webhookCalled)
		}
	}
}

func (c *Controller) setWebhookState(state string) {
	before := c.webhookState.Swap(&state)
	if *before != state && state == webhookNotCalled {
		c.Log.Error(webhookNotCalledWarning)
	}
}
