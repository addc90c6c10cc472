// Adds the token to every request of a program that has no option for one.
const plainFetch = globalThis.fetch;
globalThis.fetch = (url, options = {}) => {
  const headers = new Headers(options.headers);
  headers.set("Authorization", `Bearer ${process.env.TOKEN}`);
  return plainFetch(url, { ...options, headers });
};
