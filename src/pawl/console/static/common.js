export const root = document.documentElement.dataset.root;
const LOST = "The console does not answer. Check that pawl ui, or pawl serve, is still running.";
const NO_KEY = "Your key is no longer accepted: it may have been revoked. Reload the page to give another.";

/** Only for what the console's own templates made. Anyone else's text goes through `element`. */
export function parsed(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** Resolves to the response, or throws the words to show. */
export async function request(url, options = {}) {
  const headers = { Accept: "application/json", ...options.headers };
  const response = await fetch(url, { ...options, headers }).catch(() => Promise.reject(new Error(LOST)));
  if (response.ok) return response;
  const [said, { status }] = [await response.json().catch(() => ({})), response];
  const why = said.fault ?? said.error?.message ?? `The console answered ${status}.`;
  throw new Error(status === 401 ? NO_KEY : why);
}

export function post(url, body, headers = {}) {
  return request(url, { method: "POST", body, headers });
}

export async function fetchPage(url) {
  return parsed(await (await request(url)).text());
}
