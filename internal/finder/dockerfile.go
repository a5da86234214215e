package finder

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/larder/larder/registry/oci"
)

const (
	maxDockerfileSize = 1 << 20
	// maxArgumentLength stops arguments that are made of each other from growing without end.
	maxArgumentLength = 1024
)

var (
	dockerfileName   = regexp.MustCompile(`(?i)(^|[._-])(docker|container)file($|[._-])`)
	firstInstruction = regexp.MustCompile(`^(FROM|ARG)\s+\S`)
	// platformArgument is one that the builder sets.
	platformArgument = regexp.MustCompile(`\$\{?(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)\b`)
	mountSource      = regexp.MustCompile(`^--mount=(?:.*,)?from=([^,]+)`)
	stageNumber      = regexp.MustCompile(`^\d+$`)
)

// HasDockerfileName reports whether a file is named like Dockerfile, app.Dockerfile or Containerfile.dev.
func HasDockerfileName(name string) bool { return dockerfileName.MatchString(filepath.Base(name)) }

func isDockerfile(name, sample string) bool {
	for _, first := range entries(sample) {
		if HasDockerfileName(name) {
			first = strings.ToUpper(first)
		}
		return firstInstruction.MatchString(first)
	}
	return false
}

// dockerfile follows the stages and arguments of one Dockerfile.
type dockerfile struct {
	finder *finder
	lexer  *shell.Lex
	// arguments are those before the first FROM, which are the only ones that an image's name can use.
	arguments arguments
	stages    map[string]bool
	inStage   bool
}

// arguments is a [shell.EnvGetter].
type arguments map[string]string

func (a arguments) Get(name string) (string, bool) {
	value, found := a[name]
	return value, found
}

// Keys is only used to suggest spellings.
func (a arguments) Keys() []string { return nil }

func (f *finder) dockerfile(content []byte) error {
	if len(content) > maxDockerfileSize {
		return fmt.Errorf("it is larger than the limit of %d MiB for a Dockerfile", maxDockerfileSize>>20)
	}
	parsed, err := parser.Parse(strings.NewReader(plainSpace.Replace(string(content))))
	if err != nil {
		return fmt.Errorf("not a valid Dockerfile: %w", err)
	}
	d := dockerfile{finder: f, lexer: shell.NewLex(parsed.EscapeToken), arguments: arguments{}, stages: map[string]bool{}}
	for _, instruction := range parsed.AST.Children {
		switch strings.ToUpper(instruction.Value) {
		case "ARG":
			d.declareArguments(instruction)
		case "FROM":
			d.startStage(instruction)
		}
	}
	// These may name a stage further down.
	for _, instruction := range parsed.AST.Children {
		d.addCopySources(instruction)
	}
	return f.err
}

func wordsAfter(instruction *parser.Node) (words []string) {
	for word := instruction.Next; word != nil; word = word.Next {
		words = append(words, word.Value)
	}
	return words
}

func (d *dockerfile) declareArguments(instruction *parser.Node) {
	if d.inStage {
		return
	}
	for _, word := range wordsAfter(instruction) {
		name, written, hasDefault := strings.Cut(word, "=")
		value, _, err := d.lexer.ProcessWord(written, d.arguments)
		if hasDefault && err == nil && len(value) <= maxArgumentLength {
			d.arguments[name] = value
		}
	}
}

func (d *dockerfile) startStage(instruction *parser.Node) {
	d.inStage = true
	words := wordsAfter(instruction)
	if len(words) == 0 {
		return
	}
	d.add(words[0], instruction)
	if len(words) == 3 && strings.EqualFold(words[1], "AS") {
		d.stages[strings.ToLower(words[2])] = true
	}
}

func (d *dockerfile) addCopySources(instruction *parser.Node) {
	if !slices.Contains([]string{"COPY", "RUN"}, strings.ToUpper(instruction.Value)) {
		return
	}
	for _, flag := range instruction.Flags {
		source, found := strings.CutPrefix(flag, "--from=")
		if match := mountSource.FindStringSubmatch(flag); match != nil {
			source, found = match[1], true
		}
		if found && !stageNumber.MatchString(source) {
			d.add(source, instruction)
		}
	}
}

// add adds what an instruction names, unless that is a stage. What needs a build argument stays as it is written.
func (d *dockerfile) add(written string, instruction *parser.Node) {
	name, _, err := d.lexer.ProcessWord(written, d.arguments)
	if d.stages[strings.ToLower(name)] || name == "scratch" {
		return
	}
	_, malformed := oci.ParseReference(name)
	if err != nil || malformed != nil || platformArgument.MatchString(written) {
		name = written
	}
	d.finder.add(name, Origin{Line: instruction.StartLine})
}
