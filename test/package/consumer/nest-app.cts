// Compiled as a CommonJS project against the packed package, then run.
import "reflect-metadata";
import { Controller, Get, Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import type { Limiter } from "tidegate";
import { InjectLimiter, RateLimit, RateLimitModule } from "tidegate/nestjs";

@Controller()
class Reports {
  constructor(@InjectLimiter() private readonly limiter: Limiter) {}

  @Get()
  @RateLimit("report")
  async report(): Promise<number> {
    return (await this.limiter.peek("report", "someone else")).remaining;
  }
}

@Module({
  imports: [RateLimitModule.forRoot({ rules: { report: { manual: true, limit: 1, window: "1m" } } })],
  controllers: [Reports],
})
class App {}

void NestFactory.create(App, { logger: false }).then(async (app) => {
  await app.listen(0, "127.0.0.1");
  const url = await app.getUrl();
  console.log([(await fetch(url)).status, (await fetch(url)).status].join());
  await app.close();
});
