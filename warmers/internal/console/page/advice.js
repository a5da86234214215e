// What to do about each problem. In a cluster, a setting is named by its chart value.
import { html } from "./html.js";
import { command } from "./parts.js";

const setting = (app, flag, chartValue) => (app.inCluster ? `the chart value ${chartValue}` : flag);

const allowUpstream = (app) =>
  `Allow that registry with ${setting(app, "--upstream", "config.upstream")}, or correct the name.`;

const checkLogin = (app) =>
  "Check the name. If the image is private, give Larder credentials for that registry, or turn on " +
  `${setting(app, "--client-credentials", "clientCredentials")}. If a rule is named above, change the rule.`;

const checkNetwork = () =>
  "Check the registry's status, and the network or proxy between Larder and it. Cached images still pull.";

const awaitLimit = () =>
  "Wait: Larder asks again when the limit ends. Credentials for that registry usually raise the limit.";

const makeRoom = (app) =>
  `Raise ${setting(app, "--max-size", "config.max-size")} and the size of the volume, or shorten the lists.`;

const pushAgain = () => "Push the image again. Some of it is missing or damaged in the registry.";

const convertImage = () => "Push the image again with a current tool, which uses a current manifest format.";

/** By verdict, by the result of a failed pull, or by an upstream's health. */
const byCause = {
  "manifest-unknown": () => "Correct the tag or digest, or push the image again.",
  "not-found": () => "Correct the name where it is used, or push the image.",
  "platform-missing": (app) =>
    "Push a build for that platform, or stop asking for it. The server's own platforms are in " +
    `${setting(app, "--platform", "config.platform")}.`,
  "blob-missing": pushAgain,
  "digest-mismatch": pushAgain,
  corrupt: () => "Try again. If it goes on, push the image again, and check any proxy between Larder and the registry.",
  "invalid-reference": () => "Correct the reference. Its form is REGISTRY/NAME:TAG, with the name in lower case.",
  invalid: () => "Correct the name or the digest that the client asks for.",
  unsupported: convertImage,
  denied: checkLogin,
  "login-rejected": () => "Renew the credentials that Larder has for that registry.",
  "signature-invalid": () =>
    "If nobody meant to push this image, treat the tag as hijacked. Otherwise sign it, or add its key to the policy.",
  "rate-limited": awaitLimit,
  unreachable: checkNetwork,
  timeout: checkNetwork,
  "not-mirrored": allowUpstream,
  overloaded: (app) =>
    "Add replicas, or raise that upstream's max-requests or " +
    `${setting(app, "--max-blob-responses", "config.max-blob-responses")}.`,
  "no-space": makeRoom,
};

export const adviceOn = (app, cause) => byCause[cause]?.(app) ?? "Look for this image in Larder's log.";

const goneUpstream = ["manifest-unknown", "blob-missing", "digest-mismatch"];
const inconclusive = ["rate-limited", "unreachable", "not-mirrored"];

export const isInconclusive = (verdict) => inconclusive.includes(verdict);

/** cached is whether Larder has a complete copy. */
export function adviceOnImage(app, { reference, verdict, cached }) {
  if (!cached || !goneUpstream.includes(verdict)) return adviceOn(app, verdict);
  return html`Larder may have the last copy. Save it, and then push it again or move to another version.
    ${exportCommand(app, reference)}`;
}

/** The reference is of a cached image, so it has no character that a shell would act on. */
export const exportCommand = (app, reference) =>
  command(`larder cache export${app.namespaceFlag} --image ${reference} image.tar`);

/** For an image that its registry has, and that Larder could not cache. */
export const adviceOnUncached = (app) =>
  "Larder tries again by itself. A private image is cached only with " +
  `${setting(app, "--client-credentials", "clientCredentials")}.`;

export const adviceOnPrePull = {
  NodeFailed: "Fix the cause that is given for each node. The nodes try again by themselves.",
  ImageWithheld: "Get the image warm first. A private one also needs the chart value nodeAgent.prePull.private.",
  NoNodes: "Check the node selector, and that the nodes are ready and not cordoned.",
  NoAgent: "Turn on the chart values nodeAgent.enabled and nodeAgent.prePull.enabled, and check the agent's pods.",
  NotAllowed: "Add the namespace to the chart value nodeAgent.prePull.namespaces, or fix what is named above.",
};
