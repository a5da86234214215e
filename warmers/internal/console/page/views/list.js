// One warm list, with its images in pages.
import { html, nothing } from "../html.js";
import { adviceOn } from "../advice.js";
import { call } from "../api.js";
import { bytes, listTitle } from "../format.js";
import {
  age,
  explanation,
  factList,
  heading,
  note,
  notice,
  offsetOf,
  pager,
  pageSize,
  progress,
  reference,
  searchBox,
  section,
  table,
} from "../parts.js";
import { href, imageHref } from "../route.js";
import { imageDetails, inputWarnings, listBadge, stateBadge, verdictBadge } from "../verdicts.js";
import { adviceOnFile, cachedCount, sourceText } from "./lists.js";
import { prePullTable } from "./prepull.js";

const pathOf = (name, route) => `warmlists/${encodeURIComponent(name)}/${route}`;

export const load = ({ subject, query: { source, namespace, q } }) =>
  call(pathOf(subject, "images"), { query: { source, namespace, q, offset: offsetOf(), limit: pageSize } });

function refreshButton(app, { name, source, namespace }) {
  const refresh = () =>
    app.act("It was not refreshed", async () => {
      await call(pathOf(name, "refresh"), { method: "POST", query: { source, namespace }, seconds: 60 });
      return "Every image of the list is being checked again.";
    });
  return html`<div class="actions"><button id="refresh" @click=${refresh}>Refresh now</button></div>`;
}

function summary(app) {
  const { list } = app.data;
  return html`
    <div class="card" id="summary">
      ${factList({
        State: html`${listBadge(app.data)}${list.detail === list.sourceError ? nothing : explanation(list.detail)}`,
        Cached: cachedCount(app.data),
        From: sourceText(list),
        Platforms: list.platforms.join(", "),
        Checked: html`${age(list.checked)}; every ${list.refresh}`,
      })}
      ${app.isAdmin ? refreshButton(app, list) : nothing}
    </div>`;
}

function patterns(app, { patterns }) {
  if (!patterns) return nothing;
  const rule = ({ semver, regex, newest }) =>
    [semver && `semver ${semver}`, regex && `regex ${regex}`, newest && `newest ${newest}`].filter(Boolean).join(", ");
  const advice = (verdict) =>
    verdict === "manifest-unknown" ? "Correct the repository or the pattern." : adviceOn(app, verdict);
  return section(
    "patterns",
    "Tag patterns",
    table({
      rows: patterns,
      key: (pattern) => `${pattern.repository} ${rule(pattern)}`,
      columns: {
        Repository: ({ repository }) => html`<code>${repository}</code>`,
        Pattern: rule,
        Verdict: ({ verdict }) => verdictBadge(verdict),
        Tags: ({ tags }) => tags?.join(", "),
        Details: ({ verdict, detail }) => verdict && verdict !== "ok" && explanation(detail, advice(verdict)),
      },
    }),
  );
}

function sizeOf({ state, size, fetched = 0 }) {
  if (!size) return "";
  if (state === "warming") return progress("Fetched", fetched, size, `${bytes(fetched)} of ${bytes(size)}`);
  return html`<span class="nowrap">${bytes(size)}</span>`;
}

const imageName = (image) => html`
  ${reference(image.reference, { link: image.heldDigest && imageHref(image.reference) })}
  ${note(image.workloads && `used by ${image.workloads.join(", ")}`)}`;

const images = (app, { list, matching }) =>
  section(
    "images",
    "Images, problems first",
    html`
  ${searchBox(app, "Search this list", "any part of a reference")}
  ${table({
    rows: list.images,
    key: (image) => image.reference,
    columns: {
      Image: imageName,
      "In Larder": ({ state }) => stateBadge(state),
      Upstream: ({ verdict }) => verdictBadge(verdict),
      Size: sizeOf,
      Details: (image) => imageDetails(app, image, image.state === "warm"),
    },
    empty: matching === 0 && (app.data.images > 0 ? "No image matches." : "The list has no images."),
  })}
  ${pager(matching)}`,
  );

export function draw(app) {
  const { list } = app.data;
  return html`
    ${note(html`<a href=${href({ view: "lists" })}>All lists</a>`)}
    ${heading(listTitle(list))}
    ${list.sourceError ? notice("bad", "Its file cannot be used", list.sourceError, adviceOnFile(app.data)) : nothing}
    ${summary(app)}
    ${list.prePull ? prePullTable([{ title: listTitle(list), prePull: list.prePull }]) : nothing}
    ${patterns(app, list)}
    ${images(app, app.data)}
    ${list.warnings?.length > 0 ? section("warnings", "Warnings", inputWarnings(list.warnings)) : nothing}`;
}
