// The search through the cache.
import { html, repeat } from "../html.js";
import { call } from "../api.js";
import { bytes, number, plural } from "../format.js";
import { heading, note, offsetOf, pager, reference, searchBox, table } from "../parts.js";
import { checkHref, href, imageHref } from "../route.js";
import { completeness, keyOf, lastPull, pins, platforms, shortName, upstreamState } from "./cached.js";

const size = 20;

export const secondsBetweenLoads = 5;

export async function load({ query }) {
  const found = await call("cache/search", { query: { q: query.q, offset: offsetOf({ size }), limit: size } });
  return { ...found, searched: query.q?.trim() };
}

function repositoryCard({ name, matching, images }) {
  const link = href({ view: "images", subject: name });
  return html`
    <section class="card repository">
      <h3><a href=${link}>${name}</a></h3>
      ${table({
        rows: images,
        key: keyOf,
        columns: {
          Tag: (image) => reference(image.reference, { link: imageHref(image.reference), shown: shortName(image, name) }),
          Cached: completeness,
          Platforms: platforms,
          Size: (image) => html`<span class="nowrap">${bytes(image.size)}</span>`,
          "Pinned by": pins,
          "Last pull": lastPull,
          Upstream: upstreamState,
        },
      })}
      ${note(matching > images.length && html`These are ${images.length} of ${number(matching)}. <a href=${link}>See all</a>`)}
    </section>`;
}

function summary({ matching, searched }) {
  if (matching > 0) return plural(matching, "repository", "repositories");
  if (!searched) return "The cache is empty. An image appears here once it has been pulled or put on a list.";
  return html`No cached image matches “${searched}”. <a href=${checkHref(searched)}>Check whether it would pull</a>.`;
}

export const draw = (app) => html`
  ${heading("Images")}
  ${searchBox(app, "Search the cache", "nginx, nginx:1.27 or sha256:…")}
  <p class="faint" id="found" role="status">${summary(app.data)}</p>
  ${repeat(app.data.repositories, ({ name }) => name, repositoryCard)}
  ${pager(app.data.matching, { size })}`;
