import { render, type VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Status } from "../api.js";
import { Clients } from "./clients.js";
import { Refused, usePolled } from "./requests.js";
import { Rules } from "./rules.js";
import { StoreStatus } from "./store.js";
import { otherThan, type Texts, textsFor } from "./texts.js";

const TOKEN_ITEM = "tidegate-token";
const LANGUAGE_ITEM = "tidegate-language";

/** A link may bring the token in its fragment, which no server sees. It lasts as long as the tab. */
function takeToken(): string {
  const linked = /^#token=(.+)/.exec(location.hash)?.[1];
  if (linked) history.replaceState(null, "", location.pathname);
  return linked ?? sessionStorage.getItem(TOKEN_ITEM) ?? "";
}

function SignIn({
  t,
  refusedWith,
  onToken,
}: {
  t: Texts;
  refusedWith: number;
  onToken: (token: string) => void;
}): VNode {
  return (
    <section>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          onToken(event.currentTarget.querySelector("input")!.value.trim());
        }}
      >
        <label>
          <span class="quiet">{t.token}</span>
          <input type="password" required ref={(input) => input?.focus()} />
        </label>
        <button class="primary">{t.signIn}</button>
      </form>
      {refusedWith > 0 && (
        <p role="alert" class="notice">
          {refusedWith === 429 ? t.tooManyGuesses : t.wrongToken}
        </p>
      )}
    </section>
  );
}

function Dashboard({ token, t, onRefused }: { token: string; t: Texts; onRefused: (status: number) => void }): VNode {
  const { result: status, error } = usePolled<Status>(token, "status");
  useEffect(() => {
    if (error instanceof Refused && [401, 429].includes(error.status)) onRefused(error.status);
  }, [error]);
  return (
    <>
      {error && !(error instanceof Refused) && (
        <p role="alert" class="notice">
          {t.unreachable}
        </p>
      )}
      {status && (
        <>
          <StoreStatus store={status.store} t={t} />
          {status.reloadError !== null && (
            <p role="alert" class="notice">{`${t.reloadError}\n${status.reloadError}`}</p>
          )}
          <Clients token={token} t={t} />
          <Rules status={status} t={t} />
        </>
      )}
    </>
  );
}

function Console(): VNode {
  const [t, setTexts] = useState(() => textsFor(localStorage.getItem(LANGUAGE_ITEM) ?? navigator.language));
  const [token, setToken] = useState(takeToken);
  const [refusedWith, setRefusedWith] = useState(0);
  useEffect(() => {
    sessionStorage.setItem(TOKEN_ITEM, token);
  }, [token]);
  useEffect(() => {
    document.documentElement.lang = t.tag;
  }, [t]);
  useEffect(() => {
    addEventListener("hashchange", () => {
      setToken(takeToken());
    });
  }, []);

  const signOut = (status: number): void => {
    setRefusedWith(status);
    setToken("");
  };
  const switchLanguage = (): void => {
    localStorage.setItem(LANGUAGE_ITEM, otherThan(t).tag);
    setTexts(otherThan(t));
  };
  return (
    <main>
      <header>
        <h1>Tidegate</h1>
        <button type="button" lang={otherThan(t).tag} onClick={switchLanguage}>
          {t.otherLanguage}
        </button>
        {token && (
          <button
            type="button"
            onClick={() => {
              signOut(0);
            }}
          >
            {t.signOut}
          </button>
        )}
      </header>
      {token ? (
        <Dashboard token={token} t={t} onRefused={signOut} />
      ) : (
        <SignIn t={t} refusedWith={refusedWith} onToken={setToken} />
      )}
    </main>
  );
}

render(<Console />, document.body.appendChild(document.createElement("div")));
