// Strings reach the page only as text nodes, so nothing from outside can become markup.
const byID = (id) => document.getElementById(id);

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const faint = (text) => el("p", "faint", text);
const long = (text) => el("span", "long", text ?? "");
const shortened = (text) => text.replace(/(sha\d+:[0-9a-f]{12})[0-9a-f]+/g, "$1…");
const name = (text) => Object.assign(el("code", "long", shortened(text)), { title: text });

const tones = { ok: "good", ready: "good", warm: "good", warming: "busy", unused: "faint" };
const state = (word) => el("span", tones[word] ?? "bad", word);

function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function table(heads, rows, otherwise) {
  if (rows.length === 0) return otherwise ? faint(otherwise) : "";
  const row = (tag, cells) => el("tr", "", ...cells.map((cell, i) => {
    const node = el(tag, "", cell);
    node.dataset.head = heads[i]; // A narrow window shows it beside the cell.
    return node;
  }));
  return el("table", "", el("thead", "", row("th", heads)), el("tbody", "", ...rows.map((cells) => row("td", cells))));
}

function progress(done, size) {
  const bar = el("progress");
  if (size <= 0) return el("span", "", bar, bytes(done));
  return el("span", "", Object.assign(bar, { max: size, value: done }), `${bytes(done)} of ${bytes(size)}`);
}

const figure = (label, value, note) => el("div", "", faint(label), el("strong", "", value), faint(note));
const fill = (id, ...children) => byID(id).replaceChildren(...children);

function showFigures({ status, pulls, fetchedBytes, lists }) {
  const requests = pulls.hits + pulls.misses;
  const sum = (field) => lists.reduce((total, list) => total + list[field], 0);
  fill("figures",
    figure("Hit ratio", requests ? `${Math.floor((100 * pulls.hits) / requests)}%` : "–", `${pulls.hits} of ${requests} requests`),
    figure("Bytes saved", bytes(Math.max(0, pulls.servedBytes - fetchedBytes)), `${bytes(pulls.servedBytes)} served, ${bytes(fetchedBytes)} fetched`),
    figure("Space", bytes(status.space.used), `of ${bytes(status.space.limit)}; ${bytes(status.space.pinned)} pinned`),
    figure("Listed images with a problem", el("span", sum("problems") ? "bad" : "good", sum("problems")), `${sum("warm")} of ${sum("images")} are warm`));
}

function showLists(lists, ago) {
  const title = (list) => [list.namespace, list.name].filter(Boolean).join("/");
  const problems = lists.flatMap(({ list }) => list.images.map((image) =>
    [name(image.reference), long(image.workloads?.join(", ") ?? title(list)), state(image.verdict ?? image.state), image.state === "warm" ? "yes" : "no", long(shortened(image.detail ?? ""))]));
  fill("lists",
    table(["Image with a problem", "List or workloads", "Verdict", "Held", "Cause"], problems),
    table(["List", "Source", "State", "Warm", "Checked", ""], lists.map(({ list, warm, images, problems }) => [
      long(title(list)), list.source, state(list.state), `${warm} of ${images}`, ago(list.checked),
      long([list.detail, list.sourceError, problems > list.images.length && `${list.images.length} of ${problems} problems are shown`].filter(Boolean).join("; ")),
    ]), "There are none."));
}

function showUpstreams({ upstreams, fleet }, ago) {
  // An upstream with several URLs has a row for each.
  const label = (u) => (upstreams.some((other) => other.name === u.name && other !== u) ? `${u.name} at ${u.url}` : u.name);
  const unused = upstreams.filter((u) => u.health === "unused");
  const quota = (u) => (u.quota ? `${u.quota.remaining} of ${u.quota.limit} left` : "–");
  fill("upstreams",
    table(["Upstream", "Health", "Quota", "Last answer", ""],
      upstreams.filter((u) => !unused.includes(u)).map((u) => [label(u), state(u.health), quota(u), ago(u.lastAnswer), long(u.detail)])),
    unused.length ? faint(`Not asked yet: ${unused.map(label).join(", ")}`) : "");
  byID("fleet").parentElement.hidden = !fleet;
  if (!fleet) return;
  const parts = [["Redis", fleet.redis], ["Object store", fleet.objectStore], ...fleet.replicas.map((r) => [r.url, r.answering ? "ok" : "not answering"])];
  fill("fleet", table(["Part", "Health"], parts.filter(([, health]) => health).map(([part, health]) => [part, el("span", "long", state(health))])));
}

// now is the server's, so that a browser's wrong clock does not show.
function show(overview, now) {
  const ago = (time) => {
    if (!time) return "–";
    const seconds = Math.max(0, (now - Date.parse(time)) / 1000);
    const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([size]) => seconds >= size || size === 1);
    return `${Math.floor(seconds / size)} ${unit} ago`;
  };
  const { status, pulls, downloads, clientCount } = overview;
  fill("about", `${status.version} · ${status.fleet?.redis ? "this replica's figures" : "figures"} since its start, ${ago(pulls.since)}`);
  fill("warnings", ...(status.warnings ?? []).map((warning) => el("p", "notice", warning)));
  showFigures(overview);
  showLists(overview.lists, ago);
  showUpstreams(status, ago);
  fill("downloads", table(["Blob", "Progress", "Clients"], downloads.map((d) => [name(`${d.repository}@${d.digest}`), progress(d.arrived, d.size), d.clients]), "There are none."));
  fill("failures", table(["Last", "Times", "Reference", "Client", "Result", "Cause"],
    pulls.failures.map((f) => [ago(f.time), f.count, name(f.reference), f.client, state(f.result), long(shortened(f.cause))]), "There are none."));
  fill("clients",
    table(["Address", "Client", "Last pull", "Image"], pulls.clients.map((c) => [c.address, long(c.agent), ago(c.time), name(c.reference)]), "There are none."),
    clientCount > pulls.clients.length ? faint(`The latest ${pulls.clients.length} of ${clientCount} are shown.`) : "");
}

async function refresh() {
  const main = document.querySelector("main");
  const token = sessionStorage.getItem("token");
  let trouble = "";
  try {
    const response = await fetch("api/v1/overview", { headers: token ? { Authorization: `Bearer ${token}` } : {}, signal: AbortSignal.timeout(10000) });
    const body = await response.json();
    byID("login").hidden = response.status !== 401;
    main.hidden = !response.ok;
    if (!response.ok) trouble = response.status === 401 && !token ? "" : body.detail;
    // Redrawing would take away what somebody is copying.
    else if (getSelection().type !== "Range") show(body, Date.parse(response.headers.get("Date")) + 500);
  } catch (error) {
    trouble = `Larder cannot be asked, so this page is out of date: ${error.message}`;
  }
  fill("trouble", trouble);
  byID("trouble").hidden = !trouble;
  main.classList.toggle("stale", Boolean(trouble));
}

byID("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byID("token").value.trim());
  event.target.reset();
  getSelection().removeAllRanges();
  refresh();
});

await refresh();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, 2000));
  if (!document.hidden) await refresh();
}
