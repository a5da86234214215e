package render

import (
	"errors"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"
)

const (
	maxEnvFileSize = 256 << 10
	// maxStatementLines is enough for a key or a certificate in quotes.
	maxStatementLines = 200
	// maxVariableLength is more than any image's name.
	maxVariableLength = 512
)

// parseEnvFile gives the parser one statement at a time. Left alone, it lets values
// that are made of each other double with every line.
func parseEnvFile(content string, outer template.Mapping) (own map[string]string, err error) {
	if len(content) > maxEnvFileSize {
		return nil, errors.New("it is too large")
	}
	own = map[string]string{}
	var statement []string
	for line := range strings.Lines(content) {
		statement = append(statement, line)
		var values map[string]string
		values, err = dotenv.UnmarshalWithLookup(strings.Join(statement, ""), dotenv.LookupFn(layered(outer, own)))
		if err != nil && len(statement) < maxStatementLines && strings.Contains(err.Error(), "unterminated") {
			continue
		}
		if err != nil {
			break
		}
		statement = nil
		for name, value := range values {
			own[name] = strings.Clone(value[:min(len(value), maxVariableLength)])
		}
	}
	return own, err
}

// layered looks a variable up in outer, and then in own.
func layered(outer template.Mapping, own map[string]string) template.Mapping {
	return func(name string) (string, bool) {
		if value, found := outer(name); found {
			return value, true
		}
		value, found := own[name]
		return value, found
	}
}
