// One repository's cached images, each with its history and its actions.
import { html, nothing, repeat } from "../html.js";
import { adviceOnImage, exportCommand } from "../advice.js";
import { call } from "../api.js";
import { bytes, dateAndTime, fromNow, plural, shortenDigests } from "../format.js";
import {
  badge,
  command,
  explanation,
  factList,
  heading,
  note,
  offsetOf,
  pager,
  reference,
  searchBox,
  table,
} from "../parts.js";
import { checkHref, href } from "../route.js";
import { completeness, keyOf, lastPull, pins, platforms, shortName, upstreamState } from "./cached.js";

const size = 20;

export const secondsBetweenLoads = 5;

export async function load({ subject, query: { q, exact } }) {
  const found = await call("cache/repository", {
    query: { name: subject, q, offset: offsetOf({ size }), limit: size },
  });
  if (!exact) return found;
  // A link to v1 is not one to v10. The shortest tag that matches is on the first page.
  const images = found.images.filter((image) => image.reference === found.name + q);
  return { ...found, images, matching: images.length };
}

function versionState({ serving, lastMove, versions }, version) {
  if (version === versions.findLast(({ digest }) => digest === serving)) return badge("good", "current");
  const wasServed = version === versions[0] || version.followed;
  if (version !== versions.at(-1) || !lastMove?.held) return badge("idle", wasServed ? "replaced" : "never served");
  return badge(
    "warn",
    lastMove.heldUntil ? `delayed; followed ${fromNow(lastMove.heldUntil)}` : "delayed until accepted",
  );
}

function tagHistory(app, { history }, repository) {
  if (!history) return nothing;
  const { lastMove } = history;
  const accept = `larder cache accept${app.namespaceFlag} ${history.reference}@${lastMove?.to}`;
  return html`
    <h4>History of the tag</h4>
    ${table({
      rows: history.versions.toReversed(),
      key: ({ digest, firstSeen }) => `${digest} ${firstSeen}`,
      columns: {
        Digest: ({ digest }) => reference(`${repository}@${digest}`, { shown: digest }),
        "First seen": ({ firstSeen }) => (firstSeen ? dateAndTime(firstSeen) : "before the history began"),
        State: (version) => versionState(history, version),
      },
    })}
    ${lastMove?.held ? html`<p>To follow the move now:</p>${command(accept)}` : nothing}`;
}

function problems(app, image) {
  const { verdict = "ok", detail } = image.upstream ?? {};
  const incomplete = "Parts of it are not cached, so it would not pull with its registry down";
  return html`
    ${verdict === "ok" ? nothing : explanation(detail, adviceOnImage(app, { ...image, verdict, cached: image.whole }))}
    ${image.whole ? nothing : explanation(incomplete, "Put it on a warm list, which fetches all of it and keeps it.")}`;
}

function formerTags(app, image) {
  if (!image.formerTags) return nothing;
  const cause = `This was ${image.formerTags.join(", ")}, until that tag moved or was deleted upstream`;
  return explanation(
    cause,
    image.whole &&
      html`Nothing, unless you still need it. Then save it before it is evicted:
    ${exportCommand(app, image.reference)}`,
  );
}

/** The server refuses to purge an image that a list names. */
const isListed = (image) =>
  image.pins.some(
    ({ reason, reference }) => reason === "list" && (reference === image.reference || image.reference.includes("@")),
  );

function purgeControl(app, image) {
  if (isListed(image)) return note("To purge it, first take it off the lists that pin it.");
  const purge = () =>
    app.act("It was not purged", async () => {
      const { freed } = await call("cache/images", {
        method: "DELETE",
        query: { reference: image.reference },
        seconds: 120,
      });
      document.querySelector("main h2").focus(); // The button is about to go.
      return `Purged ${shortenDigests(image.reference)}, which freed ${bytes(freed)}.`;
    });
  return html`
    <details class="purge">
      <summary class="button">Purge…</summary>
      <p>This removes the image from the cache, on every replica. Layers that other images need stay.
        If its registry no longer has it, it is lost.</p>
      <button class="danger" @click=${purge}>Purge ${shortenDigests(image.reference)}</button>
    </details>`;
}

const actions = (app, image) => html`
  <div class="actions">
    <a class="button" href=${checkHref(image.reference)}>Check upstream…</a>
    ${purgeControl(app, image)}
  </div>`;

const imageCard = (app, image, repository) => html`
  <section class="card image">
    <h3>${shortenDigests(shortName(image, repository))}</h3>
    ${factList({
      Reference: reference(image.reference),
      Digest: reference(`${repository}@${image.digest}`, { shown: image.digest }),
      Cached: completeness(image),
      Platforms: platforms(image),
      Size: bytes(image.size),
      "Pinned by": pins(image),
      "Last pull": lastPull(image),
      Upstream: upstreamState(image),
    })}
    ${problems(app, image)}
    ${formerTags(app, image)}
    ${tagHistory(app, image, repository)}
    ${app.isAdmin ? actions(app, image) : nothing}
  </section>`;

export function draw(app) {
  const { name, matching, images } = app.data;
  const seeAll = html`<a href=${href({ view: "images", subject: name })}>See all of this repository</a>`;
  return html`
    ${note(html`<a href=${href({ view: "images" })}>All images</a>`)}
    ${heading(name)}
    ${searchBox(app, "Tag or digest", "1.27 or sha256:…")}
    <p class="faint" id="found" role="status">${matching > 0 ? plural(matching, "image") : "No such image is cached."}
      ${app.route.query.q ? seeAll : nothing}</p>
    ${repeat(images, keyOf, (image) => imageCard(app, image, name))}
    ${pager(matching, { size })}`;
}
