package server

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// maxQueuedSpans bounds the SDK's queue, which it allocates at once.
const maxQueuedSpans = 10_000_000

// otelEnvironment holds the OTEL_* variables to the OpenTelemetry specification: case does not matter in
// a choice, empty means unset, and a bad value is ignored with a warning.
//
// It corrects the variables in the process's environment, because the SDK reads them there whatever options it is given.
type otelEnvironment struct {
	log *slog.Logger
}

// otelValue returns a variable without the spaces around it.
func otelValue(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// set gives a variable the value that the SDK is to see.
func (e otelEnvironment) set(name, value string) {
	if os.Getenv(name) == value {
		return
	}
	if err := os.Setenv(name, value); err != nil {
		e.log.Warn("an OpenTelemetry variable cannot be corrected", "variable", name, "cause", err)
	}
}

func (e otelEnvironment) warn(name, value, expected string) {
	e.log.Warn("a value of an OpenTelemetry variable is ignored", "variable", name, "value", value, "expected", expected)
}

func (e otelEnvironment) ignore(name, expected string) {
	e.warn(name, otelValue(name), expected)
	e.set(name, "")
}

// choice returns the variable in lower case, or "" if it is none of the known values.
func (e otelEnvironment) choice(name string, known ...string) string {
	value := strings.ToLower(otelValue(name))
	if value != "" && !slices.Contains(known, value) {
		e.ignore(name, strings.Join(known, ", "))
		return ""
	}
	e.set(name, value)
	return value
}

// choices returns the known values of a comma-separated list, in lower case.
func (e otelEnvironment) choices(name string, known ...string) []string {
	var chosen []string
	for entry := range strings.SplitSeq(otelValue(name), ",") {
		value := strings.ToLower(strings.TrimSpace(entry))
		if slices.Contains(known, value) {
			chosen = append(chosen, value)
		} else if value != "" {
			e.warn(name, entry, strings.Join(known, ", "))
		}
	}
	return chosen
}

// boolean takes a bad value for false, as the SDK does, so the variable needs no correction.
func (e otelEnvironment) boolean(name string) bool {
	value := strings.ToLower(otelValue(name))
	if value != "" && value != "true" && value != "false" {
		e.warn(name, otelValue(name), "true, false")
	}
	return value == "true"
}

func (e otelEnvironment) checkInteger(name string, least, most int) {
	value := otelValue(name)
	number, err := strconv.Atoi(value)
	if value != "" && (err != nil || number < least || number > most) {
		e.ignore(name, fmt.Sprintf("a whole number from %d to %d", least, most))
		return
	}
	e.set(name, value)
}

// checkSDKVariables covers those that only the SDK uses. It reports bad endpoints, headers and certificates itself.
func (e otelEnvironment) checkSDKVariables() {
	e.checkSampler()
	e.checkResourceAttributes()
	for _, prefix := range []string{"OTEL_EXPORTER_OTLP_", "OTEL_EXPORTER_OTLP_TRACES_"} {
		e.choice(prefix+"COMPRESSION", "gzip", "none")
		e.boolean(prefix + "INSECURE")
		e.checkInteger(prefix+"TIMEOUT", 0, math.MaxInt32)
	}
	e.checkInteger("OTEL_BSP_MAX_QUEUE_SIZE", 1, maxQueuedSpans)
	e.checkInteger("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 1, maxQueuedSpans)
	for _, name := range []string{
		"OTEL_BSP_SCHEDULE_DELAY", "OTEL_BSP_EXPORT_TIMEOUT",
		"OTEL_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
		"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
		"OTEL_SPAN_EVENT_COUNT_LIMIT", "OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT",
		"OTEL_SPAN_LINK_COUNT_LIMIT", "OTEL_LINK_ATTRIBUTE_COUNT_LIMIT",
	} {
		e.checkInteger(name, 0, math.MaxInt32)
	}
}

func (e otelEnvironment) checkSampler() {
	sampler := e.choice("OTEL_TRACES_SAMPLER", "always_on", "always_off", "traceidratio",
		"parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio")
	const name = "OTEL_TRACES_SAMPLER_ARG"
	if !strings.HasSuffix(sampler, "traceidratio") || otelValue(name) == "" {
		return
	}
	ratio, err := strconv.ParseFloat(otelValue(name), 64)
	if err != nil || math.IsNaN(ratio) || ratio < 0 || ratio > 1 {
		e.ignore(name, "a number from 0 to 1")
	}
}

// checkResourceAttributes discards the whole list for one bad entry, as the specification asks.
func (e otelEnvironment) checkResourceAttributes() {
	const name = "OTEL_RESOURCE_ATTRIBUTES"
	if otelValue(name) == "" {
		return
	}
	for entry := range strings.SplitSeq(otelValue(name), ",") {
		if !strings.Contains(entry, "=") {
			e.warn(name, "(not shown)", "KEY=VALUE pairs, with commas between them") // Attributes can be private.
			e.set(name, "")
			return
		}
	}
}
