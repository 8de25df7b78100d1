// Makes a fresh clone ready to run: installs the locked dependencies, and builds.
import { npm, installLocked } from "./install.js";

installLocked(new URL("..", import.meta.url), ["--ignore-scripts"]);
npm(["run", "--silent", "build"]);
