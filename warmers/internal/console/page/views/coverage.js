// Which nodes use the mirror, and which workloads would start with their registries down.
import { html, nothing } from "../html.js";
import { call } from "../api.js";
import { listTitle, number, sentence } from "../format.js";
import {
  badge,
  explanation,
  heading,
  matchesSearch,
  note,
  pagedTable,
  reference,
  searchBox,
  section,
} from "../parts.js";
import { imageHref, listHref } from "../route.js";
import { prePullTable } from "./prepull.js";

const maxImagesShown = 5;

export const secondsBetweenLoads = 5;

export const load = (_route, overview) => (overview.coverage ? call("coverage") : null);

const outsideKubernetes = () =>
  section(
    "summary",
    "This server does not run in Kubernetes",
    html`
  <p>In a cluster, this page says which nodes use the mirror, and which pods would not start if their registries went down.
    Install the Helm chart to get it.</p>
  <p>Here, the overview shows the nodes that have pulled in the last hour.</p>`,
  );

const outcomes = {
  Protected: { tone: "good", title: "Every workload would start with its registries down" },
  AtRisk: { tone: "bad", title: "Some nodes or workloads are at risk in an outage" },
  Unknown: { tone: "warn", title: "Nothing is known to be at risk, but Larder cannot see everything" },
};

function summary({ summary, unknown = [] }) {
  const { tone, title } = outcomes[summary.state];
  const advice = "Check what is named above. The rest of this page may be too hopeful until Larder can see it.";
  return html`
    <section class="card notice ${tone}" id="summary">
      <h3>${title}</h3>
      <p>Nodes that use the mirror: ${number(summary.nodesUsingMirror)} of ${number(summary.nodes)}.
        Workloads that are protected: ${number(summary.workloadsProtected)} of ${number(summary.workloads)}.</p>
      ${unknown.map((cause) => explanation(`Not known: ${cause}`))}
      ${unknown.length > 0 ? explanation("", advice) : nothing}
    </section>`;
}

const fixText = (fix) => fix && sentence(fix);

function nodeBadge({ state, atRisk }) {
  if (atRisk) return badge("bad", state);
  return badge(state === "Ignored" || state === "NotReady" ? "idle" : "good", state);
}

const nodes = ({ nodes }) =>
  section(
    "nodes",
    "Nodes",
    pagedTable({
      rows: nodes.filter(({ name }) => matchesSearch(name)).sort((a, b) => b.atRisk - a.atRisk),
      parameter: "node-page",
      key: ({ name }) => name,
      columns: {
        Node: ({ name }) => name,
        State: nodeBadge,
        Details: ({ detail, fix, spegel }) =>
          html`${explanation(detail, fixText(fix))}${note(spegel && "It asks Spegel first.")}`,
      },
      empty: nodes.length > 0 ? "No node matches." : "Larder sees no nodes.",
    }),
  );

const workloadTitle = ({ kind, namespace, name }) => `${kind} ${[namespace, name].filter(Boolean).join("/")}`;

const imagesOf = ({ images }) => html`
  ${images.slice(0, maxImagesShown).map((image) => html`<p>${reference(image, { link: imageHref(image) })}</p>`)}
  ${note(images.length > maxImagesShown && `and ${images.length - maxImagesShown} more`)}`;

const workloads = ({ workloads }) =>
  section(
    "workloads",
    "Workloads",
    pagedTable({
      rows: workloads
        .filter((w) => matchesSearch(workloadTitle(w), ...w.images))
        .sort((a, b) => a.protected - b.protected),
      parameter: "workload-page",
      key: workloadTitle,
      columns: {
        Workload: workloadTitle,
        State: (workload) => (workload.protected ? badge("good", "protected") : badge("bad", "at risk")),
        Images: imagesOf,
        Details: ({ risks }) =>
          risks?.map(({ image, detail, fix }) => explanation(`${image}: ${detail}`, fixText(fix))),
      },
      empty: workloads.length > 0 ? "No workload matches." : "Larder sees no workloads.",
    }),
  );

function prePulls(app) {
  const ofLists = app.overview.lists.map(({ list }) => ({
    title: `List ${listTitle(list)}`,
    link: listHref(list),
    prePull: list.prePull,
  }));
  const ofWorkloads = app.data.workloads.map((workload) => ({
    title: workloadTitle(workload),
    prePull: workload.prePull,
  }));
  return prePullTable([...ofLists, ...ofWorkloads].filter(({ title, prePull }) => prePull && matchesSearch(title)));
}

const report = (app) => html`
  ${summary(app.data)}
  ${searchBox(app, "Search", "a node, a workload or an image")}
  ${nodes(app.data)}
  ${workloads(app.data)}
  ${prePulls(app)}`;

export const draw = (app) => html`${heading("Coverage")}${app.data ? report(app) : outsideKubernetes()}`;
