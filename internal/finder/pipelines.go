package finder

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// wantsBuildImages reports whether Dockerfiles and CI pipelines count. Their images are not deployed.
func (f *finder) wantsBuildImages() bool { return !f.options.InFolder || f.options.BuildImages }

// isGitHubActions tells a workflow, or the definition of an action.
func (f *finder) isGitHubActions(m fields, s scope) bool {
	isJob := func(x field) bool { return f.fields(x.value, s).has("runs-on", "uses") }
	return slices.ContainsFunc(f.fields(m.node("jobs"), s), isJob) || f.fields(m.node("runs"), s).has("using")
}

func (f *finder) gitHubActions(m fields, s scope) {
	if !f.wantsBuildImages() {
		return
	}
	runs := f.fields(m.node("runs"), s)
	f.containerAction(runs.node("image"), s)
	f.containerSteps(runs, s)
	for _, x := range f.fields(m.node("jobs"), s) {
		job := f.fields(x.value, s)
		s.object = "job/" + x.key
		f.pipelineImage(job.node("container"), "image", nil, s)
		for _, service := range f.fields(job.node("services"), s) {
			f.pipelineImage(service.value, "image", nil, s)
		}
		f.containerSteps(job, s)
	}
}

func (f *finder) containerSteps(job fields, s scope) {
	for _, step := range f.items(job.node("steps"), s) {
		f.containerAction(f.fields(step, s).node("uses"), s)
	}
}

func (f *finder) containerAction(node *yaml.Node, s scope) {
	if strings.HasPrefix(textOf(node), "docker://") {
		f.add(textOf(node), originOf(node, s))
	}
}

var (
	gitLabKeywords = []string{
		"default", "include", "stages", "variables", "workflow", "spec",
		"image", "services", "cache", "before_script", "after_script",
	}
	gitLabJobKeys = []string{"script", "run", "trigger", "extends", "stage", "rules"}
)

func (f *finder) isGitLabCI(m fields, s scope) bool {
	if strings.Contains(filepath.Base(f.options.Name), "gitlab-ci") {
		return true
	}
	hasScript := false
	for _, x := range m {
		job := f.fields(x.value, s)
		hasScript = hasScript || job.has("script")
		isKnown := slices.Contains(gitLabKeywords, x.key) || strings.HasPrefix(x.key, ".") || job.has(gitLabJobKeys...)
		isHelmValue := job.has("repository") || f.fields(job.node("image"), s).has("repository")
		if !isKnown || isHelmValue {
			return false
		}
	}
	return hasScript
}

func (f *finder) gitLabCI(m fields, s scope) {
	if !f.wantsBuildImages() {
		return
	}
	global := f.fields(m.node("variables"), s)
	f.gitLabJob(m, global, s)
	for _, x := range m {
		if x.key == "default" || !slices.Contains(gitLabKeywords, x.key) {
			job := f.fields(x.value, s)
			s.object = "job/" + x.key
			f.gitLabJob(job, slices.Concat(f.fields(job.node("variables"), s), global), s)
		}
	}
}

func (f *finder) gitLabJob(job, variables fields, s scope) {
	f.pipelineImage(job.node("image"), "name", variables, s)
	for _, service := range f.items(job.node("services"), s) {
		f.pipelineImage(service, "name", variables, s)
	}
}

// pipelineImage adds an image that is given as a string, or as a mapping with the string under key.
func (f *finder) pipelineImage(node *yaml.Node, key string, variables fields, s scope) {
	if m := f.fields(node, s); m != nil {
		node = m.node(key)
	}
	if textOf(node) != "" {
		f.add(f.expandVariables(textOf(node), variables, s), originOf(node, s))
	}
}

// expandVariables leaves the variables that the file does not set.
func (f *finder) expandVariables(text string, variables fields, s scope) string {
	const maxRounds = 3 // A variable may be made of others.
	for range maxRounds {
		if len(variables) == 0 || len(text) > maxArgumentLength {
			break
		}
		text = os.Expand(text, func(name string) string {
			value := variables.text(name)
			if described := f.fields(variables.node(name), s); described != nil {
				value = described.text("value")
			}
			if value == "" || len(value) > maxArgumentLength {
				return "${" + name + "}"
			}
			return value
		})
	}
	return text
}
