import charts from "uplot/dist/uPlot.min.css?text";
import own from "./style.css?text";

/** The one style sheet of the replay report and the console. */
export const STYLE = charts + own;
