// Chooses the view for the address, keeps its data fresh, and says when that fails.
import { html, nothing, render, repeat } from "./html.js";
import { call, isSignedIn, now, signOut } from "./api.js";
import { ago, dateAndTime, sentence } from "./format.js";
import { clearMessage, showFailure, showSuccess } from "./message.js";
import { heading, note } from "./parts.js";
import { currentRoute, href } from "./route.js";
import * as check from "./views/check.js";
import * as coverage from "./views/coverage.js";
import * as images from "./views/images.js";
import * as list from "./views/list.js";
import * as lists from "./views/lists.js";
import * as overview from "./views/overview.js";
import * as repository from "./views/repository.js";
import { signInForm } from "./views/signin.js";

/** A view has draw(app). It may have load(route, overview), whose result is app.data, and secondsBetweenLoads. */
const menu = {
  overview: { label: "Overview", view: overview },
  images: { label: "Images", view: images, viewOfSubject: repository },
  lists: { label: "Lists", view: lists, viewOfSubject: list },
  coverage: { label: "Coverage", view: coverage },
  check: { label: "Check", view: check },
};

const unknownView = { draw: () => html`${heading("There is no such page")}${note("Choose one from the menu.")}` };

function entryOf(route) {
  return Object.hasOwn(menu, route.view) ? menu[route.view] : { label: "Not found", view: unknownView };
}

const viewOf = (route) => (route.subject && entryOf(route).viewOfSubject) || entryOf(route).view;

/** What a route is about, whatever its search and its page. */
const identityOf = ({ view, subject, query }) => JSON.stringify([view, subject, query.source, query.namespace]);

const app = {
  route: currentRoute(),
  overview: undefined,
  data: undefined,
  get inCluster() {
    return Boolean(this.overview.namespace);
  },
  /** For a larder command that is to reach this server. */
  get namespaceFlag() {
    return this.inCluster ? ` -n ${this.overview.namespace}` : "";
  },
  get isAdmin() {
    return this.overview.role === "admin";
  },
  draw,
  reload,
  reloadSoon: () => scheduleReload(0.2),
  /** Runs an action that returns a sentence on what it did. */
  async act(failureTitle, action) {
    try {
      showSuccess(await action());
    } catch (error) {
      showFailure(`${failureTitle}: ${error.message}`);
    }
    await reload();
  },
};

const connection = {
  loadedAt: undefined,
  /** Why the server cannot be asked. */
  failure: undefined,
  /** Why the server refuses what this view asks for. */
  refusal: undefined,
  needsToken: false,
  tokenHasLapsed: false,
};

let timer;
let latestLoad = 0;
let focusHeadingNext = false;

function scheduleReload(seconds) {
  clearTimeout(timer);
  timer = setTimeout(reloadIfVisible, seconds * 1000);
}

function reloadIfVisible() {
  if (!document.hidden) reload();
}

async function load(route) {
  const loaded = {};
  try {
    loaded.overview = await call("overview");
    loaded.data = await viewOf(route).load?.(route, loaded.overview);
  } catch (error) {
    loaded.error = error;
  }
  return loaded;
}

async function reload() {
  const thisLoad = ++latestLoad;
  clearTimeout(timer);
  const route = currentRoute();
  const loaded = await load(route);
  if (thisLoad !== latestLoad) return;

  accept(loaded);
  scheduleReload(viewOf(route).secondsBetweenLoads ?? 2);
  draw();
}

function accept({ overview, data, error }) {
  const neededToken = connection.needsToken;
  connection.needsToken = error?.fromLarder ? error.status === 401 : Boolean(error) && neededToken;
  connection.failure = undefined;
  connection.refusal = undefined;

  if (error?.fromLarder && connection.needsToken) {
    connection.tokenHasLapsed ||= isSignedIn();
    forgetLogin();
  } else if (error && !(overview && error.fromLarder)) {
    connection.failure = error;
  } else {
    Object.assign(app, { overview, data });
    Object.assign(connection, { loadedAt: now(), refusal: error, tokenHasLapsed: false });
  }
  focusHeadingNext ||= neededToken !== connection.needsToken;
}

function forgetLogin() {
  signOut();
  check.forget();
  Object.assign(app, { overview: undefined, data: undefined });
  Object.assign(connection, { loadedAt: undefined, needsToken: true });
}

function signOutNow() {
  forgetLogin();
  clearMessage();
  focusHeadingNext = true;
  draw();
  reload();
}

function menuBar() {
  const link = ([view, { label }]) => html`
    <a href=${href({ view })} aria-current=${view === app.route.view ? "page" : nothing}>${label}</a>`;
  return html`
    <nav aria-label="Views">${Object.entries(menu).map(link)}</nav>
    ${isSignedIn() ? html`<button id="sign-out" @click=${signOutNow}>Sign out</button>` : nothing}`;
}

const hasContent = () => Boolean(app.overview) && (!viewOf(app.route).load || app.data !== undefined);

function failureNotice() {
  const { failure, loadedAt } = connection;
  if (!failure) return nothing;
  return html`
    <div class="card notice bad" id="trouble">
      <strong role="alert">${sentence(failure.message)}</strong>
      ${hasContent() ? html`<p>What you see is from ${dateAndTime(loadedAt)}, ${ago(loadedAt)}.</p>` : nothing}
      ${
        failure.fromLarder
          ? nothing
          : html`<p class="advice"><b>What to do:</b>
        Check that the server is running, and any port-forward or proxy in front of it. This page keeps trying.</p>`
      }
    </div>`;
}

function content() {
  if (connection.needsToken) return signInForm(app, connection.tokenHasLapsed);
  if (connection.refusal) {
    return html`${heading(app.route.subject || entryOf(app.route).label)}
      <p class="card notice bad">${sentence(connection.refusal.message)}</p>
      <p><a href=${href({ view: app.route.view })}>Back to ${entryOf(app.route).label}</a></p>`;
  }
  if (!hasContent()) return connection.failure ? nothing : note("Loading…");
  return viewOf(app.route).draw(app);
}

function footer() {
  if (!app.overview) return nothing;
  const { status, pulls, role } = app.overview;
  const scope = status.fleet?.redis ? " Figures and cached images are those of one replica." : "";
  return `Larder ${status.version}, started ${ago(pulls.since)}. You have the ${role} role.${scope}`;
}

function draw() {
  app.route = currentRoute();
  document.title = [app.route.subject, entryOf(app.route).label, "Larder"].filter(Boolean).join(" · ");
  render(menuBar(), document.getElementById("menu"));
  render(footer(), document.querySelector("footer"));

  // The key gives each page fresh elements, so that nothing typed or opened carries over to another.
  const page = repeat([app.route], identityOf, content);
  render(
    html`${failureNotice()}<div class=${connection.failure ? "stale" : ""}>${page}</div>`,
    document.querySelector("main"),
  );

  const start = document.querySelector("main #token") ?? document.querySelector("main h2");
  if (focusHeadingNext && start) {
    focusHeadingNext = false;
    start.focus({ preventScroll: true });
  }
}

window.addEventListener("hashchange", () => {
  if (identityOf(currentRoute()) !== identityOf(app.route)) {
    app.data = undefined;
    connection.refusal = undefined;
    focusHeadingNext = true;
    clearMessage();
    window.scrollTo(0, 0);
  }
  draw();
  reload();
});
document.addEventListener("visibilitychange", reloadIfVisible);

// Ages go on counting between loads, and while the server is gone.
setInterval(() => document.hidden || draw(), 1000);
draw();
reload();
