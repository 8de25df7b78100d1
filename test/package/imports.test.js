import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import { ROOT } from "../support/process.js";

const files = readdirSync(join(ROOT, "src"), { recursive: true })
  .filter((name) => /\.tsx?$/.test(name))
  .map((name) => join("src", name));
const textOf = (file) => readFileSync(join(ROOT, file), "utf8");
const stem = (file) => file.replace(/\.\w+$/, "");

/** What each file imports, types included. */
const imports = new Map(
  files.map((file) => [
    stem(file),
    ts
      .preProcessFile(textOf(file))
      .importedFiles.map(({ fileName }) => (fileName.startsWith(".") ? stem(join(dirname(file), fileName)) : fileName)),
  ]),
);

test("no files import each other in a circle", () => {
  const clear = new Set();
  const circles = [];
  const visit = (file, path) => {
    if (path.includes(file)) circles.push([...path.slice(path.indexOf(file)), file].join(" → "));
    else if (!clear.has(file)) for (const next of imports.get(file) ?? []) visit(next, [...path, file]);
    clear.add(file);
  };
  for (const file of imports.keys()) visit(file, []);
  expect(imports.get("src/index")).toContain("src/errors");
  expect(circles).toEqual([]);
});

test("src/budget imports nothing from outside, and reads no clock", () => {
  const budget = files.filter((file) => file.startsWith("src/budget/"));
  expect(
    budget.flatMap((file) => imports.get(stem(file))).filter((to) => relative("src/budget", to).startsWith("..")),
  ).toEqual([]);
  expect(budget.filter((file) => /Date\.now|new Date\(\)|performance|Math\.random|crypto/.test(textOf(file)))).toEqual(
    [],
  );
});
