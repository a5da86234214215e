// The search through the cache.
import { html, repeat } from "../html.js";
import { call } from "../api.js";
import { bytes, number, plural } from "../format.js";
import { heading, note, offsetOf, pager, reference, searchBox, table } from "../parts.js";
import { checkHref, href, imageHref } from "../route.js";
import { completeness, keyOf, lastPull, pins, platforms, shortName, upstreamState } from "./cached.js";

const size = 20;

export const secondsBetweenLoads = 5;

/** A reference that was copied from a pull through the mirror starts with the mirror's own address. */
function withoutMirror(text, { pullURL }) {
  const port = pullURL.match(/:\d+$/)?.[0] ?? "";
  const addresses = [pullURL.replace(/^\w+:\/\//, ""), location.hostname + port, `localhost${port}`];
  const address = addresses.find((candidate) => text.startsWith(`${candidate}/`));
  return address ? text.slice(address.length + 1) : text;
}

export async function load({ query }, overview) {
  const searched = withoutMirror(query.q?.trim() ?? "", overview);
  const found = await call("cache/search", { query: { q: searched, offset: offsetOf({ size }), limit: size } });
  return { ...found, searched };
}

function repositoryCard({ name, matching, images }, searched) {
  const link = href({ view: "images", subject: name });
  const seeAll = html`<a href=${href({ view: "images", subject: name, query: { q: searched } })}>See all</a>`;
  return html`
    <section class="card repository">
      <h3><a href=${link}>${name}</a></h3>
      ${table({
        rows: images,
        key: keyOf,
        columns: {
          Tag: (image) =>
            reference(image.reference, { link: imageHref(image.reference), shown: shortName(image, name) }),
          Cached: completeness,
          Platforms: platforms,
          Size: (image) => html`<span class="nowrap">${bytes(image.size)}</span>`,
          "Pinned by": pins,
          "Last pull": lastPull,
          Upstream: upstreamState,
        },
      })}
      ${note(matching > images.length && html`These are ${images.length} of ${number(matching)}. ${seeAll}`)}
    </section>`;
}

function summary({ matching, searched }) {
  if (matching > 0) return `${plural(matching, "repository", "repositories")}${searched && ` for “${searched}”`}`;
  if (!searched) return "The cache is empty. An image appears here once it has been pulled or put on a list.";

  // When a tag is deleted upstream, its image stays in the cache under its digest.
  const name = searched.match(/^([^@]+):[^:/@]+$/)?.[1];
  const withoutTag = html`, or <a href=${href({ view: "images", query: { q: name } })}>search without the tag</a>`;
  return html`No cached image matches “${searched}”.
    <a href=${checkHref(searched)}>Check whether it would pull</a>${name && name !== "sha256" ? withoutTag : ""}.`;
}

export const draw = (app) => html`
  ${heading("Images")}
  ${searchBox(app, "Search the cache", "nginx, nginx:1.27 or sha256:…")}
  <p class="faint" id="found" role="status">${summary(app.data)}</p>
  ${repeat(
    app.data.repositories,
    ({ name }) => name,
    (found) => repositoryCard(found, app.data.searched),
  )}
  ${pager(app.data.matching, { size })}`;
