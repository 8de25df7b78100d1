import type { Rule } from "../../rules/rule.js";
import { SUPPLIED, type Supplied } from "../../rules/sources.js";
import { Unreadable } from "../../rules/unreadable.js";
import { andThen, type Eventually } from "../../runtime.js";
import { checkNoLateUser } from "./late-user.js";
import { narrow } from "./match.js";
import { type Match, type Passage, reportSkipped, type Stage } from "./passage.js";
import { supply } from "./supply.js";

interface Need {
  readonly rule: Rule;
  readonly what: Supplied;
}

/** Gathers what the enforced rules read. Gives the matches to decide now, or `undefined` if this stage decides nothing. */
export function gather<Req>(passage: Passage<Req>, stage: Stage): Eventually<readonly Match[] | undefined> {
  const gatherRest = (): Eventually<readonly Match[] | undefined> => {
    const needs = needsOf(passage).filter(({ rule }) => !rule.shadow);
    const mustWait = !stage.partial && needs.some(({ what }) => stage.missing?.includes(what));
    const next = mustWait ? undefined : firstAvailable(needs, stage);
    if (!next) return takeReady(passage, stage);
    return andThen(supply(passage, next.what), () => {
      narrow(passage);
      return gatherRest();
    });
  };
  return andThen(checkNoLateUser(passage, stage), gatherRest);
}

/** Whether only shadow rules are left, and something can be gathered for them. */
export function hasShadowsLeft<Req>(passage: Passage<Req>, stage: Stage): boolean {
  const needs = needsOf(passage);
  return needs.length > 0 && [...passage.matches, ...needs].every(isShadow) && !!firstAvailable(needs, stage);
}

/** `gather` for the shadow rules that read more than the enforced ones did. It never fails. */
export function gatherForShadows<Req>(passage: Passage<Req>, stage: Stage): Eventually<readonly Match[] | undefined> {
  const next = firstAvailable(needsOf(passage), stage);
  if (!next) return takeReady(passage, stage);
  const { subject } = passage;
  const skip = (error: unknown): void => {
    reportSkipped(subject.mount.engine, next.rule, error);
    subject.gathered[next.what] = new Unreadable("ambiguous", next.what);
    passage.matches = passage.openExemption ? [] : passage.matches.filter(({ needs }) => needs !== next.what);
  };
  let supplied: Eventually<void> = undefined;
  try {
    supplied = supply(passage, next.what);
  } catch (error) {
    skip(error);
  }
  return andThen(supplied instanceof Promise ? supplied.catch(skip) : supplied, () => {
    narrow(passage);
    return gatherForShadows(passage, stage);
  });
}

function isShadow({ rule }: { rule: Rule }): boolean {
  return rule.shadow;
}

function needsOf<Req>({ subject, visit, matches, openExemption }: Passage<Req>): Need[] {
  if (!openExemption) return matches.flatMap(({ rule, needs }) => (needs ? { rule, what: needs } : []));
  const atStake = [...matches.map(({ rule }) => rule), ...visit.rulesCharged(subject.mount.engine)];
  return atStake.map((rule) => ({ rule, what: openExemption.needs }));
}

function firstAvailable(needs: readonly Need[], { missing }: Stage): Need | undefined {
  for (const what of SUPPLIED) {
    const need = needs.find((each) => each.what === what);
    if (need && !missing?.includes(what)) return need;
  }
  return undefined;
}

function takeReady<Req>(passage: Passage<Req>, { missing = [], partial }: Stage): readonly Match[] | undefined {
  const { cost, beforeAuth } = passage.subject.mount.options;
  // The app's `cost` function may read anything.
  const allWait = passage.openExemption !== undefined || (cost !== undefined && !beforeAuth && missing.length > 0);
  const ready = allWait ? [] : passage.matches.filter(({ needs }) => !needs);
  const left = allWait ? passage.matches : passage.matches.filter(({ needs }) => needs);
  if (!partial && !left.every(isShadow)) return undefined;
  if (ready.length === 0 && !passage.isAnswerDue) return undefined;
  passage.matches = left;
  passage.isAnswerDue = false;
  return ready;
}
