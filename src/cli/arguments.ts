import { InvalidArgumentError, Option } from "commander";
import { readDuration } from "../rules/duration.js";

export function rulesOption(): Option {
  return new Option("--rules <file>", "the rules, in YAML or JSON").makeOptionMandatory();
}

export function parsePort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError("A port is a number from 0 to 65535.");
}

export function durationOption(flags: string, description: string, fallback: string): Option {
  const parse = (text: string): number => {
    const length = readDuration(text, (message) => {
      throw new InvalidArgumentError(message);
    })!;
    if (length > 86_400_000) throw new InvalidArgumentError("The longest is 1d.");
    return length;
  };
  return new Option(flags, description).argParser(parse).default(parse(fallback), fallback);
}

export function parseHttpUrl(text: string): URL {
  if (/^https?:\/\//i.test(text) && URL.canParse(text)) return new URL(text);
  throw new InvalidArgumentError("Give a URL such as http://127.0.0.1:3000.");
}
