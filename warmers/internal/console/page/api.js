// Calls to the admin API, and the login that they carry.

const loginKey = "larder-login";
const bearer = (token) => ({ Authorization: `Bearer ${token}` });
const serviceAccount = (token) => ({ "X-Larder-Kubernetes-Token": token });

/** A failed call. fromLarder is false if the server did not answer it. */
export class CallError extends Error {
  constructor(message, { status = 0, fromLarder = false } = {}) {
    super(message);
    Object.assign(this, { status, fromLarder });
  }
}

let clockOffset = 0;

/** The server's time, so that a browser's wrong clock does not show. */
export const now = () => Date.now() + clockOffset;

function noteServerTime(response) {
  // The header is cut to whole seconds.
  const offset = Date.parse(response.headers.get("Date")) + 500 - Date.now();
  if (Math.abs(offset - clockOffset) > 1500) clockOffset = offset;
}

const savedLogin = () => JSON.parse(sessionStorage.getItem(loginKey));
export const isSignedIn = () => savedLogin() !== null;
export const signOut = () => sessionStorage.removeItem(loginKey);

export async function call(path, { method = "GET", query = {}, body, login = savedLogin(), seconds = 10 } = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const url = `api/v1/${path}?${new URLSearchParams(given)}`;
  let response, text;
  try {
    response = await fetch(url, { method, body, headers: login ?? {}, signal: AbortSignal.timeout(seconds * 1000) });
    text = await response.text();
  } catch (error) {
    const timedOut = error.name === "TimeoutError";
    throw new CallError(timedOut ? `Larder did not answer within ${seconds} seconds.` : "Larder cannot be reached.");
  }

  const type = response.headers.get("Content-Type") ?? "";
  if (type.startsWith("application/problem+json")) {
    throw new CallError(JSON.parse(text).detail, { status: response.status, fromLarder: true });
  }
  if (!response.ok || !type.startsWith("application/json")) {
    const answer = response.ok ? "a page of its own" : `${response.status} ${response.statusText}`.trim();
    throw new CallError(`A proxy in front of Larder answered with ${answer}.`, { status: response.status });
  }
  noteServerTime(response);
  return JSON.parse(text);
}

/** Removes what a chat program or a word processor adds to a pasted token. */
function tidy(token) {
  const visible = token.replace(/[\p{Cf}\p{Cc}]/gu, "");
  return visible.replace(/^[\s“”„‘’]+|[\s“”„‘’]+$/g, "");
}

/** A header holds bytes, and fetch refuses any character above 255. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

const maxTokenLength = 8000;

/** Keeps a token for this tab, but only once the server has accepted it. */
export async function signIn(typed) {
  const token = tidy(typed);
  if (token.length > maxTokenLength) throw new CallError("That is too long for a token. Copy it again.");

  const mayBeKubernetes = token.split(".").length === 3;
  for (const asLogin of mayBeKubernetes ? [bearer, serviceAccount] : [bearer]) {
    const login = asLogin(asBytes(token));
    try {
      await call("status", { login });
      sessionStorage.setItem(loginKey, JSON.stringify(login));
      return;
    } catch (error) {
      if (error.status !== 401) throw error;
    }
  }

  const odd = token.match(/[^ -~]/u)?.[0];
  const hint = odd ? `It has the character ${odd}, which an editor may have put in. ` : "";
  throw new CallError(`The token was not accepted. ${hint}Copy it again from its file or Secret.`);
}
