import { useEffect, useState } from "preact/hooks";

const POLL_MS = 2000;
const TIMEOUT_MS = 10_000;

export class Refused extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** Calls the API beside this page, wherever that is mounted. */
export async function call<Result>(token: string, route: string, body?: object): Promise<Result> {
  const response = await fetch(`${location.origin}${location.pathname.replace(/\/?$/, "/")}api/${route}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const result = (await response.json()) as Result & { message: string };
  if (!response.ok) throw new Refused(response.status, result.message);
  return result;
}

/** Keeps calling while the page is visible. A new `body` object asks again at once. */

export function usePolled<Result>(token: string, route: string, body?: object): { result?: Result; error?: Error } {
  const [state, setState] = useState<{ asked?: string; result?: Result; error?: Error }>({});
  const asked = JSON.stringify([route, body]);
  useEffect(() => {
    const stopped = new AbortController();
    let timer: number;
    const poll = async (isFirst: boolean): Promise<void> => {
      const next =
        isFirst || !document.hidden
          ? await call<Result>(token, route, body).then(
              (result) => ({ result, error: undefined }),
              (error: unknown) => ({ error: error as Error }),
            )
          : {};
      if (stopped.signal.aborted) return;
      setState((before) => ({ ...(before.asked === asked && before), ...next, asked }));
      timer = window.setTimeout(() => void poll(false), POLL_MS);
    };
    void poll(true);
    return () => {
      stopped.abort();
      clearTimeout(timer);
    };
  }, [token, route, body]);
  // The answer to an earlier question would be about someone else.
  return state.asked === asked ? state : {};
}
