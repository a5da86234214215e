// The top of the overview: all that is wrong now, worst first.
import { html, nothing } from "../html.js";
import { adviceOn } from "../advice.js";
import { listTitle, number, plural, sum } from "../format.js";
import { explanation, note } from "../parts.js";
import { href, listHref } from "../route.js";

/** As shares of the requests. Below the first, failures are only mentioned; below the second, they are a warning. */
const someFailures = 0.001;
const manyFailures = 0.05;
const maxListsNamed = 5;

export function lastHourOf({ lastHour }) {
  const hits = sum(lastHour, (minute) => minute.hits);
  const failed = sum(lastHour, (minute) => minute.failed);
  return { hits, failed, requests: hits + failed + sum(lastHour, (minute) => minute.misses) };
}

function failedRequests(app) {
  const { failed, requests } = lastHourOf(app.overview.pulls);
  if (failed === 0 || failed / requests < someFailures) return [];
  const showFailures = () => document.querySelector("#failures h3").focus();
  return [
    {
      tone: failed / requests < manyFailures ? "warn" : "bad",
      title: `${number(failed)} of ${plural(requests, "request")} failed in the last hour`,
      advice: html`See the cause of each under <button class="link" @click=${showFailures}>Failed pulls</button>.`,
    },
  ];
}

const healthWords = {
  unreachable: "is unreachable",
  timeout: "is not answering",
  "rate-limited": "is rate-limiting Larder",
  "login-rejected": "rejects Larder's login",
};

/** An upstream with several URLs has an entry for each. */
export function upstreamTitle(upstream, all) {
  const hasOthers = all.some((other) => other.name === upstream.name && other !== upstream);
  return hasOthers ? `${upstream.name} at ${upstream.url}` : upstream.name;
}

function failingUpstreams(app) {
  const { upstreams } = app.overview.status;
  return upstreams
    .filter(({ health }) => health in healthWords)
    .map((upstream) => ({
      tone: upstream.probed ? "bad" : "warn",
      title:
        `${upstreamTitle(upstream, upstreams)} ${healthWords[upstream.health]}` +
        (upstream.probed ? "" : ", as of its last use"),
      cause: upstream.detail,
      advice: adviceOn(app, upstream.health),
    }));
}

function listProblem({ list, problems }) {
  const link = html`<a href=${listHref(list)}>${listTitle(list)}</a>`;
  if (list.sourceError) {
    return {
      tone: "bad",
      title: html`The file of the list ${link} cannot be used`,
      cause: list.sourceError,
      advice: "Correct the file.",
    };
  }
  const advice = "Open the list to see the cause and the fix for each image.";
  if (list.state === "failed")
    return { tone: "bad", title: html`The list ${link} has failed`, cause: list.detail, advice };
  return { tone: "warn", title: html`The list ${link} has ${plural(problems, "broken image")}`, advice };
}

function troubledLists(app) {
  const troubled = app.overview.lists.filter(
    ({ list, problems }) => list.state === "failed" || list.sourceError || problems > 0,
  );
  const named = troubled.slice(0, maxListsNamed).map(listProblem);
  const others = troubled.length - named.length;
  if (others === 0) return named;
  const advice = html`See <a href=${href({ view: "lists" })}>Lists</a>.`;
  return [...named, { tone: "warn", title: `${plural(others, "more list has", "more lists have")} a problem`, advice }];
}

function failingSharedParts(app) {
  const { redis, objectStore, replicas = [] } = app.overview.status.fleet ?? {};
  const isDown = (health) => health && health !== "ok";
  return [
    isDown(redis) && {
      title: "Redis is down",
      cause: redis,
      advice: "Restart or replace it; an empty one will do. Pulls go on meanwhile, but lists cannot be changed.",
    },
    isDown(objectStore) && {
      title: "The object store is down",
      cause: objectStore,
      advice: "Check its address, credentials and permissions. Pulls go on from the disk and the upstreams.",
    },
    ...replicas
      .filter(({ answering }) => !answering)
      .map(({ url }) => ({
        title: `The replica ${url} is not answering`,
        advice: "Look at its log, and check that replicas can reach each other's admin port.",
      })),
  ]
    .filter(Boolean)
    .map((problem) => ({ tone: "bad", ...problem }));
}

function gapsInCoverage(app) {
  const { state, nodes, nodesUsingMirror, workloads, workloadsProtected } = app.overview.coverage ?? {};
  if (state !== "AtRisk") return [];
  return [
    {
      tone: "warn",
      title:
        `${plural(workloads - workloadsProtected, "workload")} would not start in an outage, ` +
        `and ${plural(nodes - nodesUsingMirror, "node does", "nodes do")} not use the mirror`,
      advice: html`See the fix for each under <a href=${href({ view: "coverage" })}>Coverage</a>.`,
    },
  ];
}

/** Each of the server's warnings says what to do. */
const serverWarnings = (app) =>
  (app.overview.status.warnings ?? []).map((cause) => ({ tone: "warn", title: "The server warns", cause }));

/** What may or may not be a problem. */
function remarks(app) {
  const { pulls, lists, status } = app.overview;
  const { failed, requests } = lastHourOf(pulls);
  const warming = lists.filter(({ list }) => list.state === "warming").length;
  const skipped = status.skippedFiles?.length ?? 0;
  const toLists = (text) => html`<a href=${href({ view: "lists" })}>${text}</a>`;
  return [
    failed > 0 &&
      failed / requests < someFailures &&
      `${number(failed)} of ${number(requests)} requests failed in the last hour.`,
    warming > 0 &&
      html`${toLists(plural(warming, "list is", "lists are"))} still being checked, which may show problems.`,
    skipped > 0 && html`No image was found in ${toLists(plural(skipped, "watched file"))}. Look for a typo.`,
  ].map(note);
}

export function headline(app) {
  const sources = [failingUpstreams, failingSharedParts, failedRequests, troubledLists, serverWarnings, gapsInCoverage];
  const problems = sources.flatMap((find) => find(app));
  const isBad = ({ tone }) => tone === "bad";
  problems.sort((a, b) => isBad(b) - isBad(a));

  const count = plural(problems.length, "problem needs", "problems need");
  const item = ({ tone, title, cause, advice }) =>
    html`<li class=${tone}><strong>${title}</strong>${explanation(cause, advice)}</li>`;
  return html`
    <section class="card notice ${problems[0]?.tone ?? "good"}" id="headline">
      <h3>${problems.length > 0 ? `${count} attention` : "No problems"}</h3>
      ${problems.length > 0 ? html`<ul>${problems.map(item)}</ul>` : nothing}
      ${remarks(app)}
    </section>`;
}
