package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	codeBlock       = regexp.MustCompile("(?s)```.*?```")
	linkPattern     = regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`)
	headingPattern  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor     = regexp.MustCompile(`[^a-z0-9 _-]`)
	larderCommand   = regexp.MustCompile("(?m)(?:^|[ `/])larder ([a-z][^`|\n#]*)")
	flagInACommand  = regexp.MustCompile(` --([a-z][a-z0-9-]*)`)
	continuedOnLine = regexp.MustCompile(`\\\n`)
)

func manualPages(t *testing.T) (pages []string) {
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		found, err := filepath.Glob(projectRoot + pattern)
		require.NoError(t, err)
		pages = append(pages, found...)
	}
	require.NotEmpty(t, pages)
	return pages
}

func prose(t *testing.T, page string) string {
	return codeBlock.ReplaceAllString(readFile(t, page), "")
}

func anchorsOf(t *testing.T, page string) (anchors []string) {
	for _, heading := range headingPattern.FindAllStringSubmatch(prose(t, page), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	for _, page := range manualPages(t) {
		for _, link := range linkPattern.FindAllStringSubmatch(prose(t, page), -1) {
			file, anchor := link[1], link[2]
			if strings.Contains(file, "://") {
				continue
			}
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); assert.NoError(t, err, page) && anchor != "" {
				assert.True(t, slices.Contains(anchorsOf(t, target), anchor), "%s links to %s#%s", page, file, anchor)
			}
		}
	}
}

func TestCommandsInTheManualTakeTheirFlags(t *testing.T) {
	var checked int
	for _, page := range manualPages(t) {
		text := continuedOnLine.ReplaceAllString(readFile(t, page), " ")
		for _, line := range larderCommand.FindAllStringSubmatch(text, -1) {
			cmd, _, err := newRoot().Find(strings.Fields(line[1]))
			if err != nil || !cmd.HasParent() {
				continue // The word is a name here, as of a namespace.
			}
			for _, flag := range flagInACommand.FindAllStringSubmatch(line[1], -1) {
				checked++
				assert.True(t, cmd.Flag(flag[1]) != nil || flag[1] == "help", "%s: larder %s", page, line[1])
			}
		}
	}
	require.Greater(t, checked, 50)
}
