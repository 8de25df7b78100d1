import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { timeSpan } from "../../page/time-span.js";
import type { Budget, Findings, Query } from "../api.js";
import { call, Refused, usePolled } from "./requests.js";
import type { Texts } from "./texts.js";

function standing({ lockedForMs, usage }: Budget, t: Texts): string | undefined {
  if (lockedForMs > 0) return t.lockedFor(timeSpan(lockedForMs, t.tag));
  if (!usage || usage.used < (usage.of ?? Infinity)) return undefined;
  return usage.resetMs > 0 ? t.spentFor(timeSpan(usage.resetMs, t.tag)) : t.spent;
}

function Row({
  budget,
  t,
  onUsage,
  onReset,
}: {
  budget: Budget;
  t: Texts;
  onUsage?: () => void;
  onReset: () => void;
}): VNode {
  const { id, rule, key, usage, denials, lastDeniedAgoMs } = budget;
  const blocked = standing(budget, t);
  return (
    <li>
      <div id={id}>
        <b>{rule}</b>
        {Object.entries(key).map(([name, value]) => (
          <div key={name}>
            <span class="quiet">{name}</span>{" "}
            <bdi class={value === null ? "quiet" : "value"}>{value ?? t.unknownValue}</bdi>
          </div>
        ))}
        {Object.keys(key).length === 0 && <div>{t.everyone}</div>}
      </div>
      <div>
        <div class={blocked && "denied"}>
          {blocked ?? (!usage ? t.unknownUsage : usage.of === null ? t.unknownLimit : t.notBlocked)}
        </div>
        {usage && <div class="quiet">{t.used(usage.used, usage.of)}</div>}
        {lastDeniedAgoMs !== null && <div class="quiet">{t.denials(denials, timeSpan(lastDeniedAgoMs, t.tag))}</div>}
      </div>
      <div class="actions">
        {onUsage && !Object.values(key).includes(null) && (
          <button type="button" aria-describedby={id} onClick={onUsage}>
            {t.usage}
          </button>
        )}
        <button
          type="button"
          aria-describedby={id}
          onClick={({ detail: clicks }) => {
            // By a second click, another client may have taken this row's place.
            if (clicks <= 1) onReset();
          }}
        >
          {t.reset}
        </button>
      </div>
    </li>
  );
}

export function Clients({ token, t }: { token: string; t: Texts }): VNode {
  const [query, setQuery] = useState<Query>({});
  const [message, setMessage] = useState("");
  const input = useRef<HTMLInputElement>(null);
  const heading = useRef<HTMLHeadingElement>(null);
  const { result, error } = usePolled<Findings>(token, "inspect", query);
  // Rows stand still under the pointer, so that a click goes to the client that was meant.
  const [pinned, setPinned] = useState<Budget[]>();
  const isNarrowed = Object.keys(query).length > 0;

  const explain = (failure: unknown): string => (failure instanceof Refused ? failure.message : t.unreachable);
  const notice = error ? explain(error) : message || (result?.truncated ? t.truncated : "");

  const show = (next: Query): void => {
    setMessage("");
    setPinned(undefined);
    setQuery(next);
  };
  /** For buttons that are about to go, so that the keyboard's place is not lost with them. */
  const showAndFocus = (next: Query): void => {
    show(next);
    heading.current!.focus();
  };
  const reset = async ({ id, rule }: Budget): Promise<void> => {
    const outcome = await call<Findings>(token, "reset", { ...query, only: id }).then(
      ({ budgets }) => (budgets.length > 0 ? t.didReset(rule) : t.nothingToReset),
      explain,
    );
    // The usage view hangs on its first budget, which a reset forgets.
    showAndFocus(
      Object.fromEntries(Object.entries(query).filter(([name]) => name !== "client" || query.client !== id)),
    );
    setMessage(outcome);
  };

  return (
    <section>
      <h2 ref={heading} tabIndex={-1}>
        {query.client ? t.usageTitle : t.clients}
      </h2>
      <form
        role="search"
        onSubmit={(event) => {
          event.preventDefault();
          const search = input.current!.value.trim();
          show(search ? { search } : {});
        }}
      >
        <label>
          <span class="quiet">{t.searchLabel}</span>
          <input ref={input} type="search" autocomplete="off" />
        </label>
        <button class="primary">{t.search}</button>
        {isNarrowed && (
          <button
            type="button"
            onClick={() => {
              input.current!.value = "";
              showAndFocus({});
            }}
          >
            {t.showAll}
          </button>
        )}
      </form>
      <p role="status" class={notice && "notice"}>
        {notice}
      </p>
      {result?.budgets.length === 0 && <p class="quiet empty">{isNarrowed ? t.notFound : t.nobody}</p>}
      <ul
        class="budgets"
        onMouseMove={() => {
          setPinned((rows) => rows ?? result?.budgets);
        }}
        onMouseLeave={() => {
          setPinned(undefined);
        }}
      >
        {(pinned ?? result?.budgets)?.map((budget) => (
          <Row
            key={budget.id}
            budget={budget}
            t={t}
            onReset={() => void reset(budget)}
            onUsage={
              query.client
                ? undefined
                : () => {
                    showAndFocus({ ...query, client: budget.id });
                  }
            }
          />
        ))}
      </ul>
    </section>
  );
}
