// Addresses have the form #/VIEW/SUBJECT?QUERY, which works behind a proxy at any path.

export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  const [view, ...subject] = path.split("/");
  return {
    view: view || "overview",
    subject: decode(subject.join("/")),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // It was typed with a bare percent sign.
  }
}

export function href({ view, subject = "", query = {} }) {
  const path = subject ? `${view}/${subject.split("/").map(encodeURIComponent).join("/")}` : view;
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path}${given && "?"}${given}`;
}

/** The current address, with some of its query changed. */
export function hrefWith(changes) {
  const route = currentRoute();
  return href({ ...route, query: { ...route.query, ...changes } });
}

export const listHref = ({ name, source, namespace }) =>
  href({ view: "lists", subject: name, query: { source, namespace } });
export const checkHref = (images) => href({ view: "check", query: { images } });

/** The page of an image's repository, narrowed to its tag or digest. */
export function imageHref(reference) {
  const [, repository, tag, digest] = reference.match(/^(.*?)(:[^:/@]+)?(@.*)?$/s);
  return href({ view: "images", subject: repository, query: { q: digest ?? tag, exact: !digest && tag && "true" } });
}
