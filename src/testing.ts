export { storeContract } from "./stores/suite/index.js";
