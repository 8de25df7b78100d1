import { ANY, ONE, type Route } from "./route.js";
import type { Rule } from "./rule.js";
import type { Subject } from "./subject.js";

interface Branch {
  children: Map<string | typeof ONE, Branch> | undefined;
  /** The rules whose route ends here, or goes on with `**`. */
  readonly rules: Rule[];
}

const newBranch = (): Branch => ({ children: undefined, rules: [] });

/** A tree of routes, so that a request meets only the rules that might match it, however many there are. */
export class RuleIndex {
  private readonly root = newBranch();
  private readonly order = new Map<Rule, number>();

  constructor(rules: readonly Rule[]) {
    for (const rule of rules) {
      this.order.set(rule, this.order.size);
      for (const clause of rule.match?.clauses ?? [undefined]) this.add(rule, clause?.route);
    }
  }

  /** Every rule that matches, and perhaps a few more, in the order in which they were written. */
  candidates(subject: Subject): readonly Rule[] {
    const { root } = this;
    if (!root.children) return root.rules;
    const found: Rule[] = [];
    for (const { segments, exact } of subject.readings()) if (!exact) collect(root, segments, 0, found);
    return found.length > 1 ? [...new Set(found)].sort((a, b) => this.order.get(a)! - this.order.get(b)!) : found;
  }

  private add(rule: Rule, route: Route | undefined): void {
    let branch = this.root;
    for (const part of route?.folded ?? []) {
      if (part === ANY) break;
      const child = branch.children?.get(part) ?? newBranch();
      (branch.children ??= new Map()).set(part, child);
      branch = child;
    }
    if (branch.rules.at(-1) !== rule) branch.rules.push(rule);
  }
}

function collect(branch: Branch | undefined, segments: readonly string[], depth: number, found: Rule[]): void {
  if (!branch) return;
  for (const rule of branch.rules) found.push(rule);
  if (depth === segments.length || !branch.children) return;
  collect(branch.children.get(segments[depth]!), segments, depth + 1, found);
  collect(branch.children.get(ONE), segments, depth + 1, found);
}
