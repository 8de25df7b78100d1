import { expect, test } from "vitest";
import { codeBlocks, readPages } from "../support/doc-examples.js";
import { ROOT } from "../support/process.js";

const { "README.md": english, "README.zh-CN.md": chinese } = readPages(ROOT);

const withoutComments = ({ language, source }) => ({ language, source: source.replace(/ +(#|\/\/) .*/g, "") });
const prose = (text) => text.replace(/^```[^]*?^```/gm, "");

const PARTS = {
  "code blocks": (text) => codeBlocks(text).map(withoutComments),
  // Each links to the other.
  links: (text) => text.match(/(?<=\]\()[^)]+/g).map((link) => link.replace("README.zh-CN.md", "README.md")),
  "sections, with as many table rows and list items": (text) =>
    prose(text)
      .split(/^(?=#+ )/m)
      .map((section) => ({
        level: section.indexOf(" "),
        rows: section.match(/^\|/gm)?.length ?? 0,
        items: section.match(/^(-|\d+\.) /gm)?.length ?? 0,
      })),
  "figures in their tables": (text) => text.match(/(?<=\| )\d[\d.,]*[KM×%]?/g),
};

test.for(Object.keys(PARTS))("the two READMEs have the same %s", (part) => {
  expect(PARTS[part](english).length).toBeGreaterThan(0);
  expect(PARTS[part](chinese)).toEqual(PARTS[part](english));
});
