// Reaching into the runtime's services.

/** The service itself. What `ctx.get` returns is a proxy that is made anew for each caller. */
export const original = (service) => service?.[Symbol.for('cordis.original')] ?? service

export const plain = (ctx, name) => original(ctx.get(name))

/** Put `around(stock, ...args)` in the place of a method. Its `this.ctx` is the caller's context. */
export function wrap(service, method, around) {
  const stock = service[method]
  if (typeof stock !== 'function') {
    throw new Error(
      `this runtime lacks the method ${method}, which keeping the agent to its own needs`,
    )
  }
  service[method] = function (...args) {
    return around.call(this, stock.bind(this), ...args)
  }
}

/** The session whose turn is being worked on. */
export function currentSession(ctx) {
  return ctx.get('agents').currentInitiator()?.session
}
