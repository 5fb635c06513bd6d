// The plugin framework builds new proxies and a new context for each use of a service. They hold no
// state, so the same ones can serve each use from one context.

export const REUSED_PROXIES = {
  cordis: {
    functions: {
      createTraceable: (create) => {
        const made = new PairMap()
        return (ctx, service, tracker) =>
          made.get(ctx, service) ?? made.set(ctx, service, create(ctx, service, tracker))
      },
      createShadow: (create) => {
        const made = new PairMap()
        return (ctx, service, property, proxy) =>
          made.get(proxy, ctx) ?? made.set(proxy, ctx, create(ctx, service, property, proxy))
      },
    },
  },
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
