export { type PacedFetch, pacedFetch, type PacedFetchOptions, type PacedResponse } from "./client/paced-fetch.js";
