export { storeContract } from "./stores/contract-suite.js";
