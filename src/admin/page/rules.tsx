import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type uPlot from "uplot";
import { drawChart } from "../../page/chart.js";
import type { RuleStatus, Status } from "../api.js";
import type { Texts } from "./texts.js";

function Chart({ data, label }: { data: uPlot.AlignedData; label: string }): VNode {
  const element = useRef<HTMLDivElement>(null);
  const chart = useRef<uPlot>(null);
  useEffect(() => {
    if (chart.current) chart.current.setData(data);
    else chart.current = drawChart(element.current!, data, { height: 110, labels: ["", "", ""], small: true });
  }, [data]);
  useEffect(() => () => chart.current?.destroy(), []);
  return <div ref={element} role="img" aria-label={label} />;
}

function RuleCard({ rule, status, t }: { rule: RuleStatus; status: Status; t: Texts }): VNode {
  const { allowed, denied } = rule;
  const total = (counts: number[]): string => counts.reduce((sum, count) => sum + count, 0).toLocaleString(t.tag);
  const times = allowed.map((_, i) => (status.now - (allowed.length - 1 - i) * status.stepMs) / 1000);
  const details = [
    rule.manual ? t.byName : (rule.match ?? t.everyRequest),
    rule.algorithm,
    rule.lockout && t.lockout(rule.lockout),
    rule.wait && t.wait(rule.wait),
    rule.overrides > 0 && t.overrides(rule.overrides),
    rule.shadow && t.shadow,
  ];
  return (
    <article>
      <h3>{rule.name}</h3>
      <p>{t.limit(rule)}</p>
      <p class="quiet">{details.filter(Boolean).join(" · ")}</p>
      {allowed.length === 0 ? (
        <p class="quiet empty">{t.noTraffic}</p>
      ) : (
        <>
          <p class="totals">
            <span class="allowed">
              {t.allowed} {total(allowed)}
            </span>{" "}
            <span class="denied">
              {rule.shadow ? t.wouldDeny : t.denied} {total(denied)}
            </span>
          </p>
          <Chart data={[times, allowed, denied]} label={`${rule.name}: ${t.chartsNote}`} />
        </>
      )}
    </article>
  );
}

export function Rules({ status, t }: { status: Status; t: Texts }): VNode {
  return (
    <section>
      <h2>{t.rules}</h2>
      <p class="quiet">{t.chartsNote}</p>
      <div class="rules">
        {status.rules.map((rule) => (
          <RuleCard key={rule.name} rule={rule} status={status} t={t} />
        ))}
      </div>
    </section>
  );
}
