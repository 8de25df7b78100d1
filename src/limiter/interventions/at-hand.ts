import type { Attribute } from "../../rules/attribute.js";
import type { Reading } from "../../rules/readings.js";
import { plainText } from "../../rules/sources.js";
import type { Client, Subject } from "../../rules/subject.js";
import { Unreadable } from "../../rules/unreadable.js";

const NOBODY: Client = { id: "", address: undefined, sure: false };

export function clientAtHand(subject: Subject): Client {
  const client = subject.clientAtHand ? subject.clientAtHand() : subject.client();
  return !client || client instanceof Unreadable ? NOBODY : client;
}

/** What a subject plainly shows. All else is absent, so an intervention never makes a request fail or its body be read. */
export class AtHand implements Subject {
  readonly method: string | undefined;

  constructor(private readonly subject: Subject) {
    this.method = subject.method;
  }

  askedMethods(): readonly string[] {
    return this.subject.askedMethods?.() ?? [];
  }

  client(): Client {
    return clientAtHand(this.subject);
  }

  readings(): readonly Reading[] | Unreadable {
    const readings = this.subject.readings();
    // Not `instanceof`, since an adapter loaded by `require` has a class of its own.
    return "reason" in readings ? new Unreadable(readings.reason, readings.attribute) : readings;
  }

  value(attribute: Attribute): unknown {
    const { subject } = this;
    const plain = (item: unknown): string | undefined => {
      const text = plainText(attribute, item);
      return text instanceof Unreadable ? undefined : text;
    };
    try {
      const value = subject.valueAtHand ? subject.valueAtHand(attribute) : subject.value(attribute);
      // An app that makes text of [["ann"]] gets "ann".
      return Array.isArray(value) ? value.flat(Infinity).flatMap((item) => plain(item) ?? []) : plain(value);
    } catch {
      // An app's object may throw when it is read, as one does for a relation that was not loaded.
      return undefined;
    }
  }
}
