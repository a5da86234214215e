import { html, nothing } from "../html.js";
import "../chart.js";
import { adviceOn } from "../advice.js";
import { bytes, fromNow, number, plural, shortenDigests, sum } from "../format.js";
import { age, badge, explanation, heading, note, progress, reference, section, table } from "../parts.js";
import { imageHref } from "../route.js";
import { headline, lastHourOf, upstreamTitle } from "./headline.js";
import { welcome } from "./welcome.js";

const figure = (label, value, detail) =>
  html`<div class="card">${note(label)}<strong>${value}</strong>${note(detail)}</div>`;

function figures({ status, pulls, fetchedBytes, lists }) {
  const { hits, failed, requests } = lastHourOf(pulls);
  const percent = (part) => (requests > 0 ? `${Math.floor((100 * part) / requests)}%` : "–");
  const { used, limit, pinned } = status.space;
  const listed = sum(lists, ({ images }) => images);
  const cached = sum(lists, ({ warm, rechecking }) => warm + rechecking);
  return html`
    <div class="figures" id="figures">
      ${figure("Served from the cache", percent(hits), `${number(hits)} of ${plural(requests, "request")} in the last hour`)}
      ${figure("Failed requests", html`<span class=${failed > 0 ? "bad" : ""}>${number(failed)}</span>`, "in the last hour")}
      ${figure(
        "Downloads saved",
        bytes(Math.max(0, pulls.servedBytes - fetchedBytes)),
        `${bytes(pulls.servedBytes)} served and ${bytes(fetchedBytes)} downloaded since the start`,
      )}
      ${figure("Listed images", number(listed), `${number(cached)} cached, on ${plural(lists.length, "list")}`)}
      ${figure("Disk", bytes(used), `of ${bytes(limit)}; ${bytes(pinned)} pinned`)}
    </div>`;
}

const colours = { hit: "#2f8f5b", miss: "#4a84d6", failure: "#d9453b" };

const chartSpecs = {
  Traffic: {
    label: "Bytes served a minute",
    format: bytes,
    isBytes: true,
    layers: [
      { label: "From the cache", field: "hitBytes", colour: colours.hit },
      { label: "Downloaded", field: "missBytes", colour: colours.miss },
    ],
  },
  "Hits and misses": {
    label: "Requests a minute",
    format: number,
    layers: [
      { label: "Hits", field: "hits", colour: colours.hit },
      { label: "Misses", field: "misses", colour: colours.miss },
    ],
  },
  Failures: {
    label: "Failures a minute",
    format: number,
    layers: [{ label: "Failed requests", field: "failed", colour: colours.failure }],
  },
};

const charts = ({ lastHour }) => html`
  <div class="charts" id="charts">
    ${Object.entries(chartSpecs).map(
      ([title, spec]) => html`
      <section class="card"><h3>${title}</h3><minute-chart .spec=${spec} .minutes=${lastHour}></minute-chart></section>`,
    )}
  </div>`;

function healthBadge({ health, probed }) {
  if (health !== "ok") return badge("bad", health);
  return probed ? badge("good", "ok") : badge("idle", "ok when last used");
}

function upstreamDetails(app, { health, detail, retryAt, login }) {
  if (health === "ok" && !login) return "";
  return html`
    ${health === "ok" ? nothing : explanation(detail, adviceOn(app, health))}
    ${note(health === "rate-limited" && retryAt && `Larder asks again ${fromNow(retryAt)}.`)}
    ${note(login?.validUntil && `Its ${login.cloud} token expires ${fromNow(login.validUntil)}.`)}
    ${login?.problem ? explanation(login.problem, "Check the cloud identity of Larder's pod.") : nothing}`;
}

function upstreams(app) {
  const all = app.overview.status.upstreams;
  const unused = all.filter(({ health }) => health === "unused");
  const unusedNames = unused.map((upstream) => upstreamTitle(upstream, all)).join(", ");
  return section(
    "upstreams",
    "Upstreams",
    html`
    ${table({
      rows: all.filter((upstream) => !unused.includes(upstream)),
      key: ({ name, url }) => `${name} ${url}`,
      columns: {
        Upstream: (upstream) => upstreamTitle(upstream, all),
        Health: healthBadge,
        Checked: ({ checked }) => age(checked),
        Quota: ({ quota }) => quota && `${quota.remaining} of ${quota.limit} left`,
        Details: (upstream) => upstreamDetails(app, upstream),
      },
    })}
    ${note(unused.length > 0 && `Not used yet, and so not contacted: ${unusedNames}.`)}`,
  );
}

/** A blob is named as a part of its repository, since its digest is not an image's. */
const blobOf = (repository, digest) => html`
  ${reference(repository, { link: imageHref(repository) })}${note(`layer or config ${shortenDigests(digest)}`)}`;

function subjectOf(failure) {
  if (failure.blob) return blobOf(failure.reference, failure.blob);
  return failure.reference ? reference(failure.reference) : "not a valid name";
}

/** A blob that is not found is missing from an image, and is not a wrong name. */
const causeOf = ({ result, blob }) => (blob && result === "not-found" ? "blob-missing" : result);

function failedClients(entries) {
  const others = entries[0].clients - entries.length;
  return html`
    ${entries.map(({ client, count }) => html`<p class="nowrap">${client} (${plural(count, "time")})</p>`)}
    ${note(others > 0 && `and ${number(others)} more; ${number(entries[0].total)} times in all`)}`;
}

function failures(app) {
  const groups = Map.groupBy(
    app.overview.pulls.failures,
    ({ reference, blob, result }) => `${reference} ${blob} ${result}`,
  );
  const rows = [...groups].map(([key, entries]) => ({ ...entries[0], key, entries }));
  return section(
    "failures",
    "Failed pulls",
    table({
      rows,
      key: ({ key }) => key,
      columns: {
        Image: subjectOf,
        Result: ({ result }) => badge("bad", result),
        Clients: ({ entries }) => failedClients(entries),
        Last: ({ time }) => age(time),
        Details: (failure) => explanation(failure.cause, adviceOn(app, causeOf(failure))),
      },
      empty: "No pull has failed since the start.",
    }),
  );
}

function downloads({ downloads }) {
  if (downloads.length === 0) return nothing;
  return section(
    "downloads",
    "Downloads under way",
    table({
      rows: downloads,
      key: ({ digest }) => digest,
      columns: {
        Repository: ({ repository, digest }) => blobOf(repository, digest),
        Progress: ({ arrived, size }) =>
          size > 0 ? progress("Downloaded", arrived, size, `${bytes(arrived)} of ${bytes(size)}`) : bytes(arrived),
        "Clients waiting": ({ clients }) => number(clients),
      },
    }),
  );
}

function clients({ pulls, clientCount }) {
  const shown = pulls.clients.length;
  return section(
    "clients",
    "Nodes that pulled in the last hour",
    html`
    ${table({
      rows: pulls.clients.toSorted((a, b) => a.address.localeCompare(b.address, "en", { numeric: true })),
      key: ({ address }) => address,
      columns: {
        Address: ({ address }) => address,
        Client: ({ agent }) => agent,
        "Last pull": ({ time }) => age(time),
        Image: (client) => reference(client.reference, { link: imageHref(client.reference) }),
      },
      empty: "None has.",
    })}
    ${note(clientCount > shown && `These are the latest ${shown} of ${number(clientCount)}.`)}`,
  );
}

function heldMoves({ heldMoves }) {
  if (!heldMoves) return nothing;
  return section(
    "moves",
    "Tag moves that are being delayed",
    table({
      rows: heldMoves,
      key: (tag) => `${tag.reference} ${tag.private}`,
      columns: {
        Tag: (tag) => reference(tag.reference, { link: imageHref(tag.reference) }),
        Moved: ({ lastMove }) => age(lastMove?.seen),
        Followed: ({ lastMove }) => (lastMove?.heldUntil ? fromNow(lastMove.heldUntil) : "only when accepted"),
      },
    }),
  );
}

function sharedParts({ fleet }) {
  if (!fleet) return nothing;
  const parts = [
    { name: "Redis", health: fleet.redis },
    { name: `Object store ${fleet.objectStoreURL}`, health: fleet.objectStore },
    ...fleet.replicas.map(({ url, answering }) => ({ name: `Replica ${url}`, health: answering ? "ok" : "down" })),
  ];
  return section(
    "fleet",
    "Replicas and shared storage",
    table({
      rows: parts.filter(({ health }) => health),
      key: ({ name }) => name,
      columns: {
        Part: ({ name }) => name,
        Health: ({ health }) => (health === "ok" ? badge("good", "ok") : badge("bad", "down")),
      },
    }),
  );
}

export function draw(app) {
  const { pulls, status } = app.overview;
  const isNew = pulls.hits + pulls.misses === 0;
  return html`
    ${heading("Overview")}
    ${headline(app)}
    ${isNew ? welcome(app) : nothing}
    ${figures(app.overview)}
    ${charts(pulls)}
    ${upstreams(app)}
    ${failures(app)}
    ${downloads(app.overview)}
    ${heldMoves(status)}
    ${sharedParts(status)}
    ${clients(app.overview)}`;
}
