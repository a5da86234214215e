// What a server that has had no pull yet shows: its address, and a first command.
import { html } from "../html.js";
import { command, note, reference, section } from "../parts.js";

/** A server that listens on every address does not know its own name. */
const mirrorURL = ({ pullURL }) => pullURL.replace("://:", `://${location.hostname}:`);

/** An image to try. Only for Docker Hub is one known. */
function exampleImage({ upstreams }) {
  if (upstreams.some(({ name }) => name === "docker.io")) return "docker.io/library/alpine:3";
  const registry = upstreams[0]?.name ?? "REGISTRY";
  return `${registry}/NAME:TAG`;
}

const onlyHere = html`Only this machine can reach that. For others, start Larder with <code>--listen :5000</code>.`;

function onOneServer(url, image, isLoopback) {
  const { protocol, host } = new URL(url);
  // In a path, a registry's port follows an underscore.
  const path = image.replace(/^([^/:]+):(\d+)\//, "$1_$2/");
  const plainHTTP = protocol === "http:" ? " --tls-verify=false" : "";
  return html`
    <p>${isLoopback ? onlyHere : ""} Try it:</p>
    ${command(`skopeo inspect${plainHTTP} docker://${host}/${path}`)}
    <p>Then point containerd at it. Add any <code>--upstream</code> or <code>--config</code> that you gave the server.
      If Larder is ever down, containerd pulls from the registries as before.</p>
    ${command(`sudo larder hosts --mirror ${url} --write`)}`;
}

const inCluster = (namespace, image) => html`
  <p>Cache a first image and keep it warm:</p>
  ${command(`larder warm -n ${namespace} first ${image}`)}
  <p>Nodes use the mirror once the chart value <code>nodeAgent.enabled</code> is set. See which do:</p>
  ${command("kubectl get nodemirrors")}`;

export function welcome(app) {
  const url = mirrorURL(app.overview);
  const isLoopback = /:\/\/(127\.|\[::1\])/.test(app.overview.pullURL);
  const image = exampleImage(app.overview.status);
  return section(
    "welcome",
    "Nothing has been pulled since the start",
    html`
    <p>The mirror's address is ${reference(url)}</p>
    ${app.inCluster ? inCluster(app.overview.namespace, image) : onOneServer(url, image, isLoopback)}
    ${note(image.endsWith("NAME:TAG") && "Put an image of that registry in place of NAME:TAG.")}`,
  );
}
