// The pieces that views are made of.
import { html, nothing, repeat } from "./html.js";
import { copyButton } from "./copy.js";
import { ago, dateAndTime, number, sentence, shortenDigests } from "./format.js";
import { currentRoute, hrefWith } from "./route.js";

export const pageSize = 50;

export const heading = (text) => html`<h2 tabindex="-1">${text}</h2>`;

export const section = (id, title, content) => html`
  <section class="card" id=${id}><h3 tabindex="-1">${title}</h3>${content}</section>`;

export const note = (content) => (content ? html`<p class="faint">${content}</p>` : nothing);

/** tone is good, warn, bad or idle. */
export const badge = (tone, text) => html`<span class="badge ${tone}">${text}</span>`;

export const age = (time) => (time ? html`<time datetime=${time} title=${dateAndTime(time)}>${ago(time)}</time>` : "–");

/** A name or a digest, with a button that copies all of it. */
export function reference(full, { link, shown = full } = {}) {
  const text = html`<code>${shortenDigests(shown)}</code>`;
  return html`<span class="reference">${link ? html`<a href=${link}>${text}</a>` : text}${copyButton(full)}</span>`;
}

export const command = (text) => html`<div class="command"><code>${text}</code>${copyButton(text)}</div>`;

/** What went wrong, and what to do about it. */
export const explanation = (cause, advice) => html`
  ${cause ? html`<p>${sentence(shortenDigests(cause))}</p>` : nothing}
  ${advice ? html`<div class="advice"><b>What to do:</b> ${advice}</div>` : nothing}`;

export const notice = (tone, title, cause, advice) => html`
  <div class="card notice ${tone}"><strong>${title}</strong>${explanation(cause, advice)}</div>`;

/** facts maps each label to its value. Those with none are left out. */
export const factList = (facts) => html`
  <dl>${Object.entries(facts).map(([label, value]) => (value ? html`<dt>${label}</dt><dd>${value}</dd>` : nothing))}</dl>`;

/**
 * columns maps each heading to a function that makes the cell of a row. key tells a row from the
 * others, so that it keeps its selection and focus when the rows around it change.
 */
export function table({ rows, key, columns, empty }) {
  if (rows.length === 0) return note(empty);
  const cells = (row) =>
    Object.entries(columns).map(([head, cellOf]) => {
      const content = cellOf(row);
      return html`<td data-head=${head} class=${content ? "" : "empty"}><div>${content || nothing}</div></td>`;
    });
  return html`
    <table>
      <thead><tr>${Object.keys(columns).map((head) => html`<th scope="col">${head}</th>`)}</tr></thead>
      <tbody>${repeat(rows, key, (row) => html`<tr>${cells(row)}</tr>`)}</tbody>
    </table>`;
}

/** The offset of the page that a parameter of the address names. */
export function offsetOf({ parameter = "page", size = pageSize } = {}) {
  const page = Math.min(Number.parseInt(currentRoute().query[parameter]), 1e6);
  return page > 1 ? (page - 1) * size : 0;
}

export function pager(total, { parameter = "page", size = pageSize } = {}) {
  const offset = offsetOf({ parameter, size });
  if (total <= size && offset === 0) return nothing;

  const page = offset / size + 1;
  const lastPage = Math.max(1, Math.ceil(total / size));
  const goToTop = (event) => event.target.closest("section, main").querySelector("h2, h3").focus();
  const link = (text, to) =>
    html`<a class="button" href=${hrefWith({ [parameter]: to })} @click=${goToTop}>${text}</a>`;
  const position =
    offset < total
      ? `${number(offset + 1)}–${number(Math.min(offset + size, total))} of ${number(total)}`
      : "There is no such page.";
  return html`
    <div class="pager">
      <span>${position}</span>
      ${page > 1 ? link("Previous", Math.min(page - 1, lastPage)) : nothing}
      ${page < lastPage ? link("Next", page + 1) : nothing}
    </div>`;
}

/** A table whose rows are all here already. */
export function pagedTable({ rows, parameter, ...rest }) {
  const offset = offsetOf({ parameter });
  const shown = rows.slice(offset, offset + pageSize);
  return html`
    ${table({ ...rest, rows: shown, empty: rows.length === 0 && rest.empty })}
    ${pager(rows.length, { parameter })}`;
}

/** Keeps the parameter q of the address as it is typed. */
export function searchBox(app, label, placeholder) {
  const search = (event) => {
    const { query } = currentRoute();
    const firstPages = Object.keys(query)
      .filter((name) => name.endsWith("page"))
      .map((name) => [name, ""]);
    history.replaceState(null, "", hrefWith({ ...Object.fromEntries(firstPages), exact: "", q: event.target.value }));
    app.reloadSoon();
  };
  return html`
    <label class="field">${label}
      <input type="search" id="search" maxlength="500" autocapitalize="off" spellcheck="false"
        placeholder=${placeholder} .value=${app.route.query.q ?? ""} @input=${search}>
    </label>`;
}

/** For the views that search in the browser. */
export function matchesSearch(...texts) {
  const wanted = (currentRoute().query.q ?? "").trim().toLowerCase();
  return texts.some((text) => text.toLowerCase().includes(wanted));
}

export const progress = (label, done, total, text) => html`
  <span class="progress">
    <progress aria-label=${label} max=${Math.max(total, 1)} value=${done}></progress>
    <span>${text}</span>
  </span>`;
