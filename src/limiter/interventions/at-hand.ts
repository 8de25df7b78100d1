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
    return this.subject.readings();
  }

  value(attribute: Attribute): unknown {
    const { subject } = this;
    const value = subject.valueAtHand ? subject.valueAtHand(attribute) : subject.value(attribute);
    const isPlain = (item: unknown): boolean => !(plainText(attribute, item) instanceof Unreadable);
    if (Array.isArray(value)) return value.filter(isPlain);
    return isPlain(value) ? value : undefined;
  }
}
