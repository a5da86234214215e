// Numbers, times and names, as text.
import { now } from "./api.js";

export const number = (n) => n.toLocaleString("en");

export const plural = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

export const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toFixed(1))} ${units[power]}`;
}

function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

export const ago = (time) => `${duration(now() - new Date(time))} ago`;

export const fromNow = (time) => `in ${duration(new Date(time) - now())}`;

export const dateAndTime = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

export const shortenDigests = (text) => text.replace(/(sha\d+:[0-9a-f]{12})[0-9a-f]+/g, "$1…");

/** Messages from the server start in lower case and have no full stop. */
export const sentence = (text) => (/[.?!]$/.test(text) ? text : `${text}.`);

/** A file's list is known by its file's name; its namespace is a whole path. */
export const listTitle = ({ source, namespace, name }) =>
  namespace && source !== "file" ? `${namespace}/${name}` : name;
