// How far lists and workloads have got onto their nodes.
import { html } from "../html.js";
import { adviceOnPrePull } from "../advice.js";
import { number } from "../format.js";
import { badge, explanation, note, pagedTable, progress, section } from "../parts.js";

const maxFailuresShown = 5;
const tones = { Done: "good", Waiting: "warn", Pulling: "warn" };

function nodes({ nodes, done, pulling, waiting, failed, skipped }) {
  const others = Object.entries({ pulling, waiting, failed, "cordoned or not ready": skipped })
    .filter(([, count]) => count > 0)
    .map(([label, count]) => `${number(count)} ${label}`);
  return html`
    ${progress("Nodes that have the images", done, nodes, `${number(done)} of ${number(nodes)}`)}
    ${note(others.join(", "))}`;
}

function details({ state, detail, failures = [] }) {
  const advice = adviceOnPrePull[state];
  if (!advice) return "";
  const causes = failures
    .slice(0, maxFailuresShown)
    .map((failure) => explanation(`${failure.node}: ${failure.detail}`));
  // With failures, the detail only repeats the counts and the first of them.
  return html`${state === "NodeFailed" && causes.length > 0 ? causes : explanation(detail)}${explanation("", advice)}`;
}

/** Each row is {title, link, prePull}. */
export const prePullTable = (rows) =>
  section(
    "pre-pull",
    "Pre-pulling onto nodes",
    pagedTable({
      rows,
      parameter: "pre-pull-page",
      key: ({ title, link }) => link ?? title,
      columns: {
        For: ({ title, link }) => (link ? html`<a href=${link}>${title}</a>` : title),
        State: ({ prePull }) => badge(tones[prePull.state] ?? "bad", prePull.state),
        Nodes: ({ prePull }) => nodes(prePull),
        Details: ({ prePull }) => details(prePull),
      },
      empty: "No list or workload asks for it.",
    }),
  );
