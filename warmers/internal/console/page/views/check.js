// Checks pasted references or manifests against their registries.
import { html, nothing } from "../html.js";
import { isInconclusive } from "../advice.js";
import { call, now } from "../api.js";
import { number } from "../format.js";
import { age, badge, heading, note, notice, pagedTable, reference, section } from "../parts.js";
import { href, imageHref } from "../route.js";
import { imageDetails, inputWarnings, verdictBadge } from "../verdicts.js";

const timeoutInSeconds = 600;

/** It outlasts a visit to another view. It is not in the address, since a manifest may hold secrets. */
let check = {};

export function forget() {
  check = {};
}

/** A link from another view names the images to check. */
function takeImagesFromAddress({ query }) {
  if (!query.images) return;
  check = { text: query.images, platform: check.platform };
  history.replaceState(null, "", href({ view: "check" }));
}

async function run(app) {
  if (check.running) return;
  const started = { text: check.text, platform: check.platform, running: true };
  check = started;
  history.replaceState(null, "", href({ view: "check" }));
  app.draw();
  try {
    const query = { platform: started.platform?.replaceAll(" ", "") };
    started.report = await call("check", { method: "POST", body: started.text, query, seconds: timeoutInSeconds });
  } catch (error) {
    started.failure = error;
  }
  Object.assign(started, { running: false, ended: new Date(now()).toISOString() });
  app.draw();
}

function form(app) {
  const submit = (event) => {
    event.preventDefault();
    run(app);
  };
  const keep = (name) => (event) => {
    check[name] = event.target.value;
  };
  return html`
    <form class="card" @submit=${submit}>
      <label class="field">Image references, one a line; Kubernetes manifests; or the output of helm template
        <textarea id="images" rows="8" required autocapitalize="off" spellcheck="false"
          placeholder="docker.io/library/nginx:1.27" .value=${check.text ?? ""} @input=${keep("text")}></textarea>
      </label>
      <label class="field">Platforms, if not the server's own
        <input id="platform" autocapitalize="off" spellcheck="false" placeholder="linux/amd64, linux/arm64"
          .value=${check.platform ?? ""} @input=${keep("platform")}>
      </label>
      <button class="primary" id="run" aria-disabled=${Boolean(check.running)}>Check</button>
    </form>`;
}

function rankOf({ verdict }) {
  if (verdict === "ok") return 2;
  return isInconclusive(verdict) ? 1 : 0;
}

function summary(images) {
  const [broken, inconclusive, ok] = [0, 1, 2].map((rank) => images.filter((image) => rankOf(image) === rank).length);
  const counts = `${number(ok)} ok, ${number(broken)} broken`;
  return inconclusive > 0
    ? `${counts}, ${number(inconclusive)} inconclusive (the registry could not be asked)`
    : counts;
}

const verdicts = (app, { images, warnings }) =>
  section(
    "verdicts",
    "Verdicts",
    html`
  ${note(html`Checked ${age(check.ended)}.`)}
  ${pagedTable({
    rows: images.toSorted((a, b) => rankOf(a) - rankOf(b)),
    key: (image) => image.reference,
    columns: {
      Image: (image) => reference(image.reference, { link: image.held && imageHref(image.reference) }),
      Verdict: ({ verdict }) => verdictBadge(verdict),
      Cached: ({ held }) => (held ? badge("good", "yes") : badge("idle", "no")),
      Details: (image) => imageDetails(app, image, image.held),
    },
  })}
  ${inputWarnings(warnings)}`,
  );

function failureNotice({ message, status }) {
  const isInput = status >= 400 && status < 500;
  const advice = isInput ? "Correct the images or the platforms, and check again." : "Check again in a moment.";
  return html`<div id="refusal" role="alert">${notice("bad", "Nothing was checked", message, advice)}</div>`;
}

const forReaders = () =>
  notice(
    "warn",
    "A check needs the admin role",
    "",
    html`Sign in as an admin, or run <code>larder check</code> on your own machine, which needs no server.`,
  );

export function draw(app) {
  takeImagesFromAddress(app.route);
  const outcome = check.running ? "Checking…" : check.report && summary(check.report.images);
  return html`
    ${heading("Check")}
    <p>Asks the registries whether each image would pull, down to its last layer. No layer is downloaded.</p>
    ${app.isAdmin ? form(app) : forReaders()}
    <p id="outcome" role="status"><strong>${outcome}</strong></p>
    ${check.failure ? failureNotice(check.failure) : nothing}
    ${check.report ? verdicts(app, check.report) : nothing}`;
}
