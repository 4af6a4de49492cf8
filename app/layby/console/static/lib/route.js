// What is on screen lives in the URL's fragment: #/section/id?query

import { withQuery } from "./api.js";

export function currentRoute() {
  const [, section = "", id = "", search] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)/) ?? [];
  // Ids and subscription names need no escapes, so there are none to undo.
  return { section, id, query: Object.fromEntries(new URLSearchParams(search)) };
}

export const href = (place, query) => withQuery(`#/${place}`, query);

/** This page with other filters, from its first row. */
export function varied(changes) {
  const { section, id, query } = currentRoute();
  return href(id ? `${section}/${id}` : section, { ...query, cursor: null, ...changes });
}

export function go(address) {
  location.hash = address;
}
