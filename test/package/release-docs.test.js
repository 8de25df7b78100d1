import { test } from "vitest";
import { readPages, testExamples } from "../support/doc-examples.js";
import { noRelease, releasePath } from "../support/release.js";

// Every example of 0.1.0 runs as it was written: none needs a step from CHANGELOG.md.
if (noRelease) test.skip("the examples in the docs of 0.1.0 run");
else testExamples(readPages(await releasePath()));
