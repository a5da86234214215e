package yamldoc

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
)

// addLeaves records each scalar under its line and the keys that lead to it.
func addLeaves(leaves map[string]bool, path string, node *yaml.Node) {
	for i, child := range node.Content {
		switch {
		case node.Kind != yaml.MappingNode:
			addLeaves(leaves, path+"/-", child)
		case i%2 == 1:
			addLeaves(leaves, path+"/"+node.Content[i-1].Value, child)
		}
	}
	if node.Kind == yaml.ScalarNode && node.Value != "" {
		leaves[fmt.Sprint(node.Line, path, "=", node.Value)] = true
	}
}

// items repeats texts in a seeded order, until they are too many to parse at once.
func items(separator string, texts ...string) string {
	random := rand.New(rand.NewPCG(1, 2))
	var all []string
	for weight := 0; weight <= maxWeight; {
		item := strings.ReplaceAll(texts[random.IntN(len(texts))], "N", fmt.Sprint(len(all)))
		weight += weightOf([]byte(item + separator))
		all = append(all, item)
	}
	return strings.Join(all, separator)
}

// padding adds weight without adding values, which keeps the tests quick.
var padding = strings.Repeat(",", 300)

func TestPartsOfALargeDocumentSayWhatTheWholeSays(t *testing.T) {
	objects := items(",", `{"a":"x\"],N`+padding+`"}`, "\n"+`{"b":[1,{"c":"N"}]}`, `"it's N"`)
	block := items("\n", "- a: N\n  b: |\n    - no item"+padding+"\n\n# note\n  c: [x,\n    y]", "- N", "- - N\n  - z")
	indented := strings.ReplaceAll("\n"+block, "\n", "\n      ")
	flow := items(", ", "it's N", "'a'', ]N"+padding+"'", "{a: N} # ], \n ")
	for name, content := range map[string]string{
		"JSON list":         `{"items":[` + objects + `],"kind":"List"}`,
		"JSON array":        "\n[[" + objects + "], 1]\n",
		"block list":        "%YAML 1.1\n---\n# note\nitems:\n" + block + "\nkind: List\n...\n",
		"indented":          "a:\n  - b: 1\n    c:" + indented + "\n    d: 2\n  - e\n",
		"Windows line ends": strings.ReplaceAll("items:\n"+block+"\nkind: List\n", "\n", "\r\n"),
		"brackets in YAML":  "first: 1\n'items': [" + flow + "] # end\nlast: 2\n",
		"many keys":         items("\n", "kN: v"+padding, "\"qN\":\n- a\n- b"),
	} {
		t.Run(name, func(t *testing.T) {
			var whole yaml.Node
			require.NoError(t, yaml.Unmarshal([]byte(content), &whole))
			want, got := map[string]bool{}, map[string]bool{}
			addLeaves(want, "", whole.Content[0])
			parts := 0
			require.NoError(t, Each([]byte(content), func(root *yaml.Node) error {
				parts++
				addLeaves(got, "", root)
				return nil
			}))
			require.Equal(t, want, got)
			require.GreaterOrEqual(t, parts, maxWeight/batchWeight)
		})
	}
}

func TestEveryPartSaysWhatKindOfObjectItIs(t *testing.T) {
	content := "data:\n" + items("\n", "  kN: v"+padding) + "\nkind: Secret\n"
	lineOfKind := strings.Count(content, "\n")
	require.NoError(t, Each([]byte(content), func(root *yaml.Node) error {
		leaves := map[string]bool{}
		addLeaves(leaves, "", root)
		require.True(t, leaves[fmt.Sprint(lineOfKind, "/kind=Secret")])
		return nil
	}))
}

func TestDocumentsKeepTheirLines(t *testing.T) {
	for name, separator := range map[string]string{"YAML": "\n---\n", "JSON": "\n\n"} {
		content := items(separator, `{"a": "`+padding+`"}`)
		line := 1
		require.NoError(t, Each([]byte(content), func(root *yaml.Node) error {
			require.Equal(t, line, root.Line, name)
			line += 2
			return nil
		}))
		require.Equal(t, strings.Count(content, "\n")+3, line, name)
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	block := items("\n", "- a"+padding)
	lines := strings.Count(block, "\n") + 1
	for _, c := range [][2]string{
		{"a:\n\tb: 1\n", "line 2 is not valid YAML or JSON: it is indented with a tab"},
		{"a:\n  b: 1\n\tc: 2\n", "line 3 is not valid YAML or JSON: it is indented with a tab"},
		{"a:\n\u00a0\u00a0b: 1\n", "line 2 is not valid YAML or JSON: it has a no-break space"},
		{"a:\n  - b:\u00a01\n", "line 2 is not valid YAML or JSON: it has a no-break space"},
		{"a: 1\nb:\u00a02\nc: 3\n", "line 2 is not valid YAML or JSON: it has a no-break space"},
		{"Try this:\n```yaml\na: 1\n```\n", "line 2 is not valid YAML or JSON: it is a Markdown fence"},
		{"{\n\t\"a\": 1\n\t\"b\": 2\n}", "did not find expected"},
		{block + "\n- @\n", fmt.Sprintf("line %d is not valid", lines+1)},
		{"- &a 1\n" + block + "\n- *a\n", "an alias cannot reach into another part"},
		{"a: &all\n" + block, "line 1 starts more than the limit"},
		{"a: [" + strings.Repeat("1,", maxWeight), "line 1 is not valid YAML or JSON: its bracket is never closed"},
		{"[" + strings.Repeat("1,", maxWeight) + "1]\nx", "line 2 is not valid YAML or JSON: it has more after"},
		{strings.Repeat("{}", maxJSONValues+1), "limit of 500000 JSON values"},
		{strings.Repeat("- ", maxWeight+100) + "a", "cannot be read one entry at a time"},
	} {
		require.ErrorContains(t, Each([]byte(c[0]), func(*yaml.Node) error { return nil }), c[1], "%.40q", c[0])
	}
}

func TestNoBreakSpacesInProseAreText(t *testing.T) {
	roots, err := All([]byte("a: Note:\u00a0this\nb: |\n  \u00a0indented\n"))
	require.NoError(t, err)
	require.Equal(t, "Note:\u00a0this", roots[0].Content[1].Value)
}
