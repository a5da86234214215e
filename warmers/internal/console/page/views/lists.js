// All the warm lists, with those that have a problem first.
import { html, nothing } from "../html.js";
import { listTitle, number } from "../format.js";
import {
  age,
  command,
  explanation,
  heading,
  matchesSearch,
  note,
  pagedTable,
  progress,
  searchBox,
  section,
  table,
} from "../parts.js";
import { listHref } from "../route.js";
import { listBadge } from "../verdicts.js";

const sourceWords = { api: "the API", file: "a file", cluster: "the cluster", admission: "the webhook" };

export const sourceText = ({ source, namespace }) =>
  source === "file" ? `a file in ${namespace}` : sourceWords[source];

/** An image that is only being checked again is as cached as it was. */
export const cachedCount = ({ warm, rechecking, images }) => html`
  ${progress("Cached images", warm + rechecking, images, `${number(warm + rechecking)} of ${number(images)}`)}
  ${note(rechecking > 0 && `${number(rechecking)} being checked again`)}`;

export const adviceOnFile = ({ images }) =>
  "Correct the file; Larder reads it again at once." +
  (images > 0 ? " Until then, its last good version stays in force." : "");

function details(entry) {
  const { list, problems } = entry;
  if (list.sourceError) return explanation(list.sourceError, adviceOnFile(entry));
  const hasProblem = problems > 0 || list.state === "failed";
  if (!hasProblem && !list.detail) return "";
  return explanation(list.detail, hasProblem && "Open the list to see the cause and the fix for each image.");
}

function noLists(app) {
  return section(
    "lists",
    "There are no lists yet",
    html`
    <p>The images on a warm list are fetched in full, kept fresh and never evicted.
      Make one from references, manifests or charts:</p>
    ${command(`larder warm${app.namespaceFlag} base docker.io/library/alpine:3`)}`,
  );
}

const allLists = (app) => html`
  ${searchBox(app, "Search the lists", "a list's name")}
  ${section(
    "lists",
    "Warm lists",
    pagedTable({
      rows: app.overview.lists.filter(({ list }) => matchesSearch(listTitle(list))),
      key: ({ list }) => listHref(list),
      columns: {
        List: ({ list }) => html`<a href=${listHref(list)}>${listTitle(list)}</a>`,
        State: listBadge,
        Cached: cachedCount,
        From: ({ list }) => sourceText(list),
        Checked: ({ list }) => age(list.checked),
        Details: details,
      },
      empty: "No list has such a name.",
    }),
  )}`;

function skippedFiles({ skippedFiles }) {
  if (!skippedFiles) return nothing;
  return section(
    "skipped",
    "Watched files that gave no list",
    table({
      rows: skippedFiles,
      key: ({ file }) => file,
      columns: {
        File: ({ file }) => html`<code>${file}</code>`,
        Details: ({ cause }) => explanation(cause, "If it is meant to name images, correct it. Otherwise nothing."),
      },
    }),
  );
}

export const draw = (app) => html`
  ${heading("Lists")}
  ${app.overview.lists.length > 0 ? allLists(app) : noLists(app)}
  ${skippedFiles(app.overview.status)}`;
