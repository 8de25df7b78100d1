// Every framework serves the same app: CORS, an optional early mount, sign-in, a body parser, the limiter, then `handler`.
//
// `handler({ route, path, headers, decision })` returns or resolves to `{ status, stream, location }`, or throws.
// With `routes`, it is reached through the framework's own router; without, by every request.

export const CORS = ["access-control-allow-origin", "https://app.example"];

/** Method, pattern and name. Each framework has its own spelling of the trailing wildcard. */
export const ROUTES = [
  ["post", "/api/login", "login"],
  ["get", "/users/:id", "user"],
  ["get", "/orgs/:a/:b", "orgs"],
  ["get", "/files/*", "files"],
  ["get", "/health", "health"],
  ["get", "/static/*", "static"],
];

/** `X-User` holds the user as JSON; `{ "rejected": true }` stands for bad credentials. */
export function signIn(header) {
  return header ? JSON.parse(header) : undefined;
}

export const answerOk = () => ({});
