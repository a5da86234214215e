package yamldoc

import (
	"iter"
	"strings"
)

// flowLength measures the bracketed value at the start of text. It is negative if there is none.
func flowLength(text []byte) int {
	if len(text) == 0 || text[0] != '[' && text[0] != '{' {
		return -1
	}
	for i, depth := range separators(text) {
		if depth == 0 {
			return i + 1
		}
	}
	return -1
}

// flowEntryLength measures the first entry of the text between two brackets, with its comma.
func flowEntryLength(text []byte) int {
	for i, depth := range separators(text) {
		if depth == 0 && text[i] == ',' {
			return i + 1
		}
	}
	return len(text)
}

// separators yields the offset of each comma and closing bracket that is outside strings
// and comments, and how many brackets are open after it.
func separators(text []byte) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		depth := 0
		previous := byte(',')
		for i := 0; i < len(text); i++ {
			c := text[i]
			switch {
			case isSpace(c):
				continue
			case c == '#' && (i == 0 || isSpace(text[i-1])):
				i += lineLength(text[i:]) - 1
				continue
			case (c == '"' || c == '\'') && strings.IndexByte("[{,:'", previous) >= 0:
				// A quote inside a word is a letter. Two single quotes are read as two strings.
				i += quotedLength(text[i:]) - 1
			case c == '[' || c == '{':
				depth++
			case c == ']' || c == '}' || c == ',':
				if c != ',' {
					depth--
				}
				if !yield(i, depth) {
					return
				}
			}
			previous = c
		}
	}
}

func quotedLength(text []byte) int {
	quote := text[0]
	for i := 1; i < len(text); i++ {
		if text[i] == quote {
			return i + 1
		}
		if text[i] == '\\' && quote == '"' {
			i++
		}
	}
	return len(text)
}
