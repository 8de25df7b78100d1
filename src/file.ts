export { limiterFromFile } from "./limiter/from-file.js";
