package kube

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/larder/larder/internal/prepull"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
	"github.com/larder/larder/warmers/kube/internal/waves"
	"github.com/larder/larder/warmers/preflight"
)

// imagesPerJob of the longest references fit in a ConfigMap.
const imagesPerJob = 500

// jobTemplate is what the jobs for some images have in common.
type jobTemplate struct {
	nodeSelector map[string]string
	pod          *placement.Pod
	pullSecrets  []string
}

// addJobs gives a request the jobs for those of the images that nodes may pull.
// Private images get jobs of their own, since Spegel must not carry them.
func (c *Controller) addJobs(r *prePullRequest, template jobTemplate, images []warmers.ImageStatus) {
	var public, private []warmers.ImageStatus
	for _, image := range images {
		cause := c.whyWithheld(image, template)
		switch {
		case cause != "":
			r.withheld = cmp.Or(r.withheld, cause)
		case image.Private:
			private = append(private, image)
		default:
			public = append(public, image)
		}
	}

	parts := slices.Collect(slices.Chunk(public, imagesPerJob))
	parts = slices.AppendSeq(parts, slices.Chunk(private, imagesPerJob))
	if len(parts) == 0 {
		parts = append(parts, nil) // It says which nodes count, and goes to none.
	}
	for _, part := range parts {
		r.jobs = append(r.jobs, r.newJob(template, part))
	}
}

// whyWithheld is empty if nodes may pull the image.
func (c *Controller) whyWithheld(image warmers.ImageStatus, template jobTemplate) string {
	switch {
	case image.State != warmers.Warm, image.Verdict == preflight.SignatureInvalid:
		return problem{Reference: image.Reference, Verdict: image.Verdict, Detail: image.Detail}.String()
	case image.Private && !c.PrePullPrivate:
		return image.Reference + " is private, and the administrator has not set nodeAgent.prePull.private"
	case image.Private && len(template.pullSecrets) == 0:
		return image.Reference + " is private, and nodes can log in only with the pull secrets of a WarmList or workload"
	}
	return ""
}

func (r *prePullRequest) newJob(template jobTemplate, images []warmers.ImageStatus) waves.Job {
	job := k8s.Job{Owner: r.owner(), NodeSelector: template.nodeSelector, Namespace: r.object.Namespace}
	var size int64
	for _, image := range images {
		size += image.Size
		job.Images = append(job.Images, k8s.JobImage{
			Reference: image.Reference,
			Digest:    string(image.HeldDigest),
			Private:   image.Private,
		})
		if image.Private {
			job.PullSecrets = template.pullSecrets
		}
	}
	content, _ := json.Marshal(job) // Strings always encode.
	job.ID = fmt.Sprintf("%.8x", sha256.Sum256(content))
	job.Size = size
	return waves.Job{Job: job, Pod: template.pod}
}

// keepJobs carries a request's jobs over while it has no new ones, so that a restart of the mirror wakes no node.
func (c *Controller) keepJobs(r *prePullRequest, pod *placement.Pod) {
	for _, job := range c.views.prePull.jobs.Items() {
		if job.Owner == r.owner() {
			r.jobs = append(r.jobs, waves.Job{Job: job, Pod: pod})
		}
	}
	slices.SortFunc(r.jobs, func(a, b waves.Job) int { return cmp.Compare(a.ID, b.ID) })
	r.setState(prepull.Waiting, "nodes pull once the mirror is warm")
}

// jobs are those that go to nodes, each once.
func (p *prePullPlan) jobs() (jobs []waves.Job) {
	seen := map[string]bool{}
	for _, request := range p.requests {
		for _, job := range request.jobs {
			if len(job.Images) > 0 && !seen[job.ID] {
				seen[job.ID] = true
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}
