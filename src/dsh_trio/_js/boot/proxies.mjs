// For each use of a service, the plugin framework builds proxies and a context, which hold no state
// and can be used again. It also builds an Error in case it fails, whose stack is the cost.

const SHADOW = Symbol.for('cordis.shadow')
let proxyFor

export const REUSED_PROXIES = {
  cordis: {
    functions: {
      getTraceable: (stock) => {
        proxyFor = stock
        return stock
      },
      createTraceable: (create) => {
        const made = new PairMap()
        return (ctx, service, tracker) =>
          made.get(ctx, service) ?? made.set(ctx, service, create(ctx, service, tracker))
      },
      ReflectService: (service) => {
        service.handler.get = injectedAtOnce(withoutStackTrace(service.handler.get))
        return service
      },
      createShadow: (create) => {
        const made = new PairMap()
        return (ctx, service, property, proxy) =>
          made.get(proxy, ctx) ?? made.set(proxy, ctx, create(ctx, service, property, proxy))
      },
    },
  },
}

/** To find a service that a plugin has injected, it sends an event that nobody listens for. */
function injectedAtOnce(get) {
  return (root, name, ctx) => {
    if (typeof name === 'symbol') return Reflect.get(root, name, ctx)
    if (name in root || !root.events || root.events._hooks['internal/get']?.length) {
      return get(root, name, ctx)
    }
    const injected = ctx.fiber.runtime && (ctx[SHADOW] ?? ctx).fiber.store?.[name]
    return injected ? proxyFor(ctx, injected.value) : get(root, name, ctx)
  }
}

function withoutStackTrace(get) {
  return (target, name, ctx) => {
    if (typeof name === 'symbol' || name in target) return get(target, name, ctx)
    const limit = Error.stackTraceLimit
    Error.stackTraceLimit = 0
    try {
      return get(target, name, ctx)
    } catch (error) {
      Error.stackTraceLimit = limit
      if (error instanceof Error) Error.captureStackTrace(error)
      throw error
    } finally {
      Error.stackTraceLimit = limit
    }
  }
}

class PairMap {
  #maps = new WeakMap()

  get(first, second) {
    return this.#maps.get(first)?.get(second)
  }

  set(first, second, value) {
    if (!this.#maps.has(first)) this.#maps.set(first, new WeakMap())
    this.#maps.get(first).set(second, value)
    return value
  }
}
