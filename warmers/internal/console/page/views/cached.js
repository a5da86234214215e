// The facts of a cached image, which the search and a repository's page both show.
import { html, nothing } from "../html.js";
import { fromNow, listTitle } from "../format.js";
import { age, badge, note } from "../parts.js";
import { listHref } from "../route.js";
import { verdictBadge } from "../verdicts.js";

const maxPinsShown = 5;

export const keyOf = (image) => `${image.reference} ${image.digest}`;

/** The tag, or else the digest. */
export const shortName = (image, repository) => image.reference.slice(repository.length + 1);

export const completeness = (image) => html`
  ${image.whole ? badge("good", "complete") : badge("warn", "incomplete")}
  ${image.private ? badge("idle", "private") : nothing}`;

export function platforms(image) {
  if (image.platforms.length === 0) return "–";
  const names = (complete) =>
    image.platforms
      .filter((platform) => platform.complete === complete)
      .map(({ name }) => name)
      .join(", ");
  return html`<p>${names(true)}</p>${note(names(false) && `not cached: ${names(false)}`)}`;
}

function pinText({ reason, list, until }) {
  const link = list && html`<a href=${listHref(list)}>${listTitle(list)}</a>`;
  const expiry = until ? `; expires ${fromNow(until)}` : "";
  switch (reason) {
    case "workloads":
      return html`<a href=${listHref(list)}>workloads</a>${expiry}`;
    case "grace-period":
      return `a grace period, since it left ${listTitle(list)}${expiry}`;
    case "tag-delay":
      return `a tag delay${expiry}`;
    default:
      return html`the list ${link}`;
  }
}

export function pins(image) {
  if (image.pins.length === 0) return html`<span class="faint">nothing</span>`;
  // A list can name one image by several references.
  const distinct = [...new Map(image.pins.map((pin) => [JSON.stringify([pin.reason, pin.list]), pin])).values()];
  const others = distinct.length - maxPinsShown;
  return html`
    ${distinct.slice(0, maxPinsShown).map((pin) => html`<p>${pinText(pin)}</p>`)}
    ${note(others > 0 && `and ${others} more`)}`;
}

export function lastPull({ lastPull }) {
  if (!lastPull) return html`<span class="faint">none since the start</span>`;
  return html`${age(lastPull.time)}${note(`by ${lastPull.address}`)}`;
}

/** Only an image on a list is checked regularly. Of another, Larder knows when it last asked about the tag. */
export function upstreamState({ upstream, tagConfirmed }) {
  if (upstream)
    return html`${verdictBadge(upstream.verdict)}${note(upstream.checked && html`checked ${age(upstream.checked)}`)}`;
  if (tagConfirmed) return html`tag seen ${age(tagConfirmed)}`;
  return html`<span class="faint">not checked</span>`;
}
