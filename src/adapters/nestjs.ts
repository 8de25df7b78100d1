import type { IncomingMessage, ServerResponse } from "node:http";
import {
  type CallHandler,
  type CanActivate,
  type CustomDecorator,
  type DynamicModule,
  type ExecutionContext,
  type FactoryProvider,
  HttpException,
  Inject,
  type ModuleMetadata,
  type NestInterceptor,
  SetMetadata,
} from "@nestjs/common";
import { APP_GUARD, APP_INTERCEPTOR, MetadataScanner, ModulesContainer, Reflector } from "@nestjs/core";
import { TidegateError } from "../errors.js";
import { connectFramework } from "../http/connect-request.js";
import { fastifyFramework } from "../http/fastify-request.js";
import { Gate } from "../http/gate.js";
import type { Framework } from "../http/incoming.js";
import { watchResponse } from "../http/node-response.js";
import { limiterFrom, type LimiterSource, type MountOptions, splitOptions } from "../http/options.js";
import type { Circumstances } from "../http/request-subject.js";
import { type RequestDecision, visitOf } from "../http/visit.js";
import type { Limiter } from "../limiter/limiter.js";

export type { RequestDecision };

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the request's type depends on the app's platform
export interface RateLimitOptions extends Omit<MountOptions<any>, "beforeAuth"> {
  limiter: LimiterSource;
}

export interface RateLimitModuleOptions {
  /** With `false`, only routes that use `RateLimitGuard` are limited. */
  guardAll?: boolean;
}

export interface RateLimitAsyncOptions
  extends RateLimitModuleOptions, Pick<ModuleMetadata, "imports">, Pick<FactoryProvider, "inject"> {
  useFactory: FactoryProvider<RateLimitOptions | LimiterSource>["useFactory"];
}

/** The token of the injectable limiter. */
export const LIMITER = "tidegate:limiter";
const MOUNTS = "tidegate:mounts";
const APPLY = "tidegate:apply";
const SKIP = "tidegate:skip";

export const InjectLimiter = (): PropertyDecorator & ParameterDecorator => Inject(LIMITER);

/** Applies these rules to a handler or controller, beside those that match. */
export const RateLimit = (...rules: [string, ...string[]]): CustomDecorator => SetMetadata(APPLY, rules);

/** Leaves these rules out for a handler or controller. With no names, leaves out all that are not applied by name. */
export const SkipRateLimit = (...rules: string[]): CustomDecorator =>
  SetMetadata(SKIP, rules.length > 0 ? rules : "all");

type Decorated = Parameters<Reflector["get"]>[1];

/** A handler's skip replaces its controller's; the rules that they apply add up. */
function routeRules(...targets: Decorated[]): Circumstances {
  const reflector = new Reflector();
  const apply = reflector.getAll<(string[] | undefined)[]>(APPLY, targets).flatMap((names) => names ?? []);
  return { apply, skip: reflector.getAllAndOverride<Circumstances["skip"]>(SKIP, targets) };
}

/** Fastify wraps Node's objects, and Express extends them. */
type Wrapping<T> = T | { raw: T };
const unwrap = <T extends object>(object: Wrapping<T>): T => ("raw" in object ? object.raw : object);

class Mounts {
  readonly limiter: Limiter;
  private readonly gates: Gate<never>[][];

  constructor(
    given: RateLimitOptions | LimiterSource,
    private readonly modules: ModulesContainer,
  ) {
    const [source, options] = splitOptions<RateLimitOptions>(given);
    if ("onDenied" in options)
      throw new TidegateError(
        "TG_BAD_OPTION",
        'In NestJS a denial is an HttpException. Use an exception filter in place of "onDenied".',
      );
    this.limiter = limiterFrom(source);
    // The app's `custom` function may read the user, so its rules wait for the later mount.
    const early = { ...options, custom: undefined, beforeAuth: true };
    this.gates = [options, early].map((each) =>
      [connectFramework, fastifyFramework].map(
        (framework: Framework<never>) => new Gate<never>(this.limiter, framework, each),
      ),
    );
  }

  async check(context: ExecutionContext, beforeAuth: boolean): Promise<true> {
    if (context.getType() !== "http") return true;
    const request = context.switchToHttp().getRequest<Wrapping<IncomingMessage>>();
    const response = context
      .switchToHttp()
      .getResponse<Wrapping<ServerResponse> & { header(name: string, value: string): unknown }>();
    const gate = this.gates[Number(beforeAuth)]![Number("raw" in request)]!;
    const visit = visitOf(unwrap(request));
    const { decision, headers, refusal } = await gate.check(
      request as never,
      visit,
      routeRules(context.getHandler(), context.getClass()),
    );
    Object.assign(request, { rateLimit: decision });
    for (const [name, value] of headers) response.header(name, value);
    if (refusal) throw new HttpException(JSON.parse(refusal.body) as object, refusal.status);
    watchResponse(unwrap<ServerResponse>(response), visit);
    return true;
  }

  /** A misspelt name in a decorator stops the app from starting. */
  onModuleInit(): void {
    for (const { metatype } of [...this.modules.values()].flatMap((module) => [...module.controllers.values()])) {
      const prototype = (metatype?.prototype ?? {}) as Record<string, Decorated>;
      for (const target of [
        metatype!,
        ...new MetadataScanner().getAllMethodNames(prototype).map((name) => prototype[name]!),
      ]) {
        const { apply, skip } = routeRules(target);
        for (const names of [apply, skip]) this.gates[0]![0]!.checkNames(names);
      }
    }
  }

  onApplicationShutdown(): Promise<void> {
    return this.limiter.close();
  }
}

/** Applies every rule. List it after your authentication guard. */
export class RateLimitGuard implements CanActivate {
  constructor(private readonly mounts: object) {}

  canActivate(context: ExecutionContext): Promise<boolean> {
    return (this.mounts as Mounts).check(context, false);
  }
}
Inject(MOUNTS)(RateLimitGuard, undefined, 0);

/** A global guard runs before a route's authentication guard, and an interceptor after it: the two mounts. */
const GLOBAL_MOUNTS: FactoryProvider[] = [
  {
    provide: APP_GUARD,
    inject: [MOUNTS],
    useFactory: (mounts: Mounts): CanActivate => ({ canActivate: (context) => mounts.check(context, true) }),
  },
  {
    provide: APP_INTERCEPTOR,
    inject: [MOUNTS],
    useFactory: (mounts: Mounts): NestInterceptor => ({
      intercept: (context, next: CallHandler) => mounts.check(context, false).then(() => next.handle()),
    }),
  },
];

// eslint-disable-next-line @typescript-eslint/no-extraneous-class -- Nest knows a module by its class
export class RateLimitModule {
  static forRoot(options: RateLimitOptions | LimiterSource, moduleOptions: RateLimitModuleOptions = {}): DynamicModule {
    return RateLimitModule.forRootAsync({ ...moduleOptions, useFactory: () => options });
  }

  /** The limiter is closed with the app. */
  static forRootAsync({
    imports = [],
    inject = [],
    useFactory,
    guardAll = true,
  }: RateLimitAsyncOptions): DynamicModule {
    const makeMounts = async (modules: ModulesContainer, ...injected: unknown[]): Promise<Mounts> =>
      new Mounts(await useFactory(...injected), modules);
    return {
      module: RateLimitModule,
      global: true,
      imports,
      providers: [
        { provide: MOUNTS, inject: [ModulesContainer, ...inject], useFactory: makeMounts },
        { provide: LIMITER, inject: [MOUNTS], useFactory: (mounts: Mounts) => mounts.limiter },
        ...(guardAll ? GLOBAL_MOUNTS : []),
      ],
      exports: [MOUNTS, LIMITER],
    };
  }
}
