package kube

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/kube/internal/k8s"
	"github.com/larder/larder/warmers/kube/internal/placement"
)

// maxJobsSize keeps the jobs within what a ConfigMap holds.
const maxJobsSize = 900 << 10

type prePullStatus struct {
	Nodes    int           `json:"nodes"`
	Done     int           `json:"done"`
	Failures []nodeFailure `json:"failures,omitempty"`
}

type nodeFailure struct {
	Node      string `json:"node"`
	Reference string `json:"reference"`
	Detail    string `json:"detail"`
}

func (c *Controller) watchAgents() {
	jobs := k8s.Query{Resource: k8s.ConfigMaps, Namespace: c.client.Namespace, Name: c.PrePull}
	c.views.jobs = watch(c, jobs, jobsTextOf)

	reports := k8s.Query{Resource: k8s.Leases, Namespace: c.client.Namespace, Labels: k8s.PrePullLabel + "=" + c.PrePull}
	c.views.reports = watchForReports(c, reports, reportOf)
}

func jobsTextOf(configMap *unstructured.Unstructured) string {
	jobs, _, _ := unstructured.NestedString(configMap.Object, "data", k8s.JobsKey)
	return jobs
}

func reportOf(lease *unstructured.Unstructured) (r k8s.PrePullReport) {
	_ = json.Unmarshal([]byte(lease.GetAnnotations()[k8s.ReportKey]), &r) // An unreadable one has seen no job.
	return r
}

// plan gathers the node agents' jobs.
type plan struct {
	config          *Config
	reports         []k8s.PrePullReport
	silent          []labels.Set // untainted Linux nodes with no report
	published, jobs []k8s.Job
	size            int
}

func (c *Controller) newPlan() *plan {
	p := &plan{config: &c.Config, jobs: []k8s.Job{}}
	if c.PrePull == "" {
		return p
	}
	p.reports = c.views.reports.Items()
	slices.SortFunc(p.reports, func(a, b k8s.PrePullReport) int { return strings.Compare(a.Node, b.Node) })
	_ = json.Unmarshal([]byte(strings.Join(c.views.jobs.Items(), "")), &p.published) // There are none at first.

	byNode := func(r k8s.PrePullReport, name string) int { return strings.Compare(r.Node, name) }
	for _, node := range *c.nodes.Load() {
		_, reported := slices.BinarySearchFunc(p.reports, node.Name(), byNode)
		if !reported && len(node.Taints) == 0 && placement.PlatformOf(node.Labels).OS == "linux" {
			p.silent = append(p.silent, node.Labels)
		}
	}
	return p
}

// keep carries a list's jobs over while it has no new ones, so that a restart of the mirror wakes no node.
func (p *plan) keep(d declaration) {
	for _, job := range p.published {
		if strings.HasPrefix(job.ID, string(d.object.UID)) {
			p.jobs = append(p.jobs, job)
		}
	}
}

// add gives a list its jobs, and its status their outcome.
func (p *plan) add(d declaration, list warmers.Status, status *warmListStatus) {
	refuse := func(reason, message string) { status.set("PrePulled", false, reason, message) }
	switch {
	case len(d.prePulls) == 0:
		meta.RemoveStatusCondition(&status.Conditions, "PrePulled")
	case p.config.PrePull == "":
		refuse("NoAgent", "the node agent is not enabled")
	case !slices.Contains(p.config.PrePullNamespaces, d.object.Namespace):
		refuse("NotAllowed", "the administrator has not listed this namespace for pre-pulling")
	case list.State == warmers.Warming || d.unusable != nil || list.State == "":
		p.keep(d)
		refuse("Waiting", "nodes pull once the mirror is warm")
	default:
		jobs, withheld := p.jobsOf(d, list)
		content, _ := json.Marshal(jobs) // Strings always encode.
		if p.size+len(content) > maxJobsSize {
			refuse("TooMany", "the cluster's lists name more images to pre-pull than a ConfigMap holds")
			return
		}
		p.jobs = append(p.jobs, jobs...)
		p.size += len(content)
		p.setOutcome(jobs, withheld, status)
	}
}

// jobsOf returns a list's jobs and, if it has left images out of them, the reason for the first.
func (p *plan) jobsOf(d declaration, list warmers.Status) (jobs []k8s.Job, withheld string) {
	for _, wanted := range d.prePulls {
		job := k8s.Job{NodeSelector: wanted.nodeSelector, Namespace: d.object.Namespace}
		for _, image := range list.Images {
			switch {
			case wanted.images != nil && !slices.Contains(wanted.images, image.Reference):
			case image.State != warmers.Warm:
				cause := problem{Reference: image.Reference, Verdict: image.Verdict, Detail: image.Detail}
				withheld = cmp.Or(withheld, cause.String())
			case image.Private && !p.config.PrePullPrivate:
				cause := image.Reference + " is private, and the administrator has not allowed pre-pulling those"
				withheld = cmp.Or(withheld, cause)
			default:
				job.Images = append(job.Images, k8s.JobImage{
					Reference: image.Reference,
					Digest:    string(image.HeldDigest),
					Private:   image.Private,
				})
				if image.Private {
					job.PullSecrets = d.spec.PullSecrets
				}
			}
		}
		job.ID = fmt.Sprintf("%s-%.6x", d.object.UID, sha256.Sum256(fmt.Append(nil, job)))
		jobs = append(jobs, job)
	}
	return jobs, withheld
}

func (p *plan) setOutcome(jobs []k8s.Job, withheld string, status *warmListStatus) {
	s, unanswered, silent := p.count(jobs)
	if withheld != "" {
		s.Done = 0
	}
	s.Failures = s.Failures[:min(len(s.Failures), maxListed)]
	status.PrePull = s

	count := fmt.Sprintf("%d of %d nodes have the images", s.Done, s.Nodes)
	switch {
	case len(s.Failures) > 0:
		status.set("PrePulled", false, "NodeFailed", count+"; "+s.Failures[0].Node+": "+s.Failures[0].Detail)
	case withheld != "":
		status.set("PrePulled", false, "ImageWithheld", withheld)
	case silent != "":
		status.set("PrePulled", false, "NoAgent", count+"; no agent has reported from "+silent)
	case unanswered > 0 || s.Done < s.Nodes:
		status.set("PrePulled", false, "Pulling", count)
	case s.Nodes == 0:
		status.set("PrePulled", false, "NoNodes",
			"no node with an agent fits the selector and is free of taints that the agent does not tolerate")
	default:
		status.set("PrePulled", true, "Done", count)
	}
}

// count adds up the reports. It also returns how many answers are due, and a selected node with no agent.
func (p *plan) count(jobs []k8s.Job) (s *prePullStatus, unanswered int, silent string) {
	s = new(prePullStatus)
	for _, report := range p.reports {
		selected, done := false, true
		for _, job := range jobs {
			outcome, seen := report.Jobs[job.ID]
			if !seen {
				unanswered++
			}
			selected = selected || outcome.Selected
			done = done && outcome.Pending+len(outcome.Failures) == 0
			for _, reference := range slices.Sorted(maps.Keys(outcome.Failures)) {
				failure := nodeFailure{Node: report.Node, Reference: reference, Detail: outcome.Failures[reference]}
				s.Failures = append(s.Failures, failure)
			}
		}
		if selected {
			s.Nodes++
		}
		if selected && done {
			s.Done++
		}
	}
	for _, node := range p.silent {
		selects := func(job k8s.Job) bool { return labels.SelectorFromValidatedSet(job.NodeSelector).Matches(node) }
		if slices.ContainsFunc(jobs, selects) {
			s.Nodes++
			silent = node[placement.NameField]
		}
	}
	return s, unanswered, silent
}

func (c *Controller) putJobs(p *plan) {
	if c.PrePull == "" || !c.views.jobs.Synced() {
		return
	}
	content, _ := json.Marshal(p.jobs) // Strings always encode.
	if present := c.views.jobs.Items(); len(present) == 0 || present[0] == string(content) {
		return
	}
	edit := k8s.Set("/data", map[string]string{k8s.JobsKey: string(content)})
	err := c.client.Patch(c.ctx, k8s.ConfigMaps, c.client.Namespace, c.PrePull, edit)
	if err != nil && c.ctx.Err() == nil {
		c.Log.Warn("the node agents could not be told what to pull", "cause", err)
		c.reportDue.Store(true)
	}
}
